# Installs the module so that the wheel needs nothing from the user's system but
# the C++ standard library.

# A downloaded Abseil is linked in. An installed one is usually shared, with no
# static form that fits into a module, so its libraries go into the wheel.
get_target_property(abseil_type absl::status TYPE)
if(abseil_type STREQUAL SHARED_LIBRARY)
  _ndbridge_bundle_libraries(_core "^libabsl_" ndbridge)
endif()
install(TARGETS _core LIBRARY DESTINATION ndbridge)

# All that the wheel bundles is under one licence, whose text must go with it.
_ndbridge_python_folders(folders tvm_ffi)
list(TRANSFORM folders APPEND "/../apache_tvm_ffi-*.dist-info/licenses/LICENSE")
file(GLOB shipped_with_dlpack ${folders})
foreach(file IN ITEMS "${absl_SOURCE_DIR}/LICENSE" /usr/share/common-licenses/Apache-2.0
                      ${shipped_with_dlpack} "${dlpack_SOURCE_DIR}/LICENSE")
  if(EXISTS "${file}" AND NOT apache_licence)
    file(READ "${file}" text)
    string(REGEX MATCH " *Apache License.*END OF TERMS AND CONDITIONS" apache_licence "${text}")
  endif()
endforeach()
if(NOT apache_licence)
  message(FATAL_ERROR
    "The wheel must carry the text of the Apache License 2.0, for the libraries "
    "that it bundles. None was found; pip's apache-tvm-ffi has one.")
endif()
configure_file(third_party_notices.txt.in THIRD_PARTY_NOTICES.txt @ONLY)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/THIRD_PARTY_NOTICES.txt" DESTINATION ndbridge)
