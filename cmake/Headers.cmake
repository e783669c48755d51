# The target for the headers of the C tables. A module needs nothing else but
# Python's headers, and a host needs nothing at all.

if(NOT TARGET ndbridge::headers)
  add_library(ndbridge_headers INTERFACE)
  add_library(ndbridge::headers ALIAS ndbridge_headers)
  target_include_directories(ndbridge_headers INTERFACE "${NDBRIDGE_INCLUDE_DIR}")
  if(UNIX)
    # For a host's loader. A glibc from 2.34 on has these functions itself.
    target_link_libraries(ndbridge_headers INTERFACE ${CMAKE_DL_LIBS})
  endif()
  if(CMAKE_CXX_COMPILER_LOADED)
    target_compile_features(ndbridge_headers INTERFACE cxx_std_17)
  endif()
endif()
