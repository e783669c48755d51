file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
_ndbridge_add_module(_core ${sources})
target_include_directories(_core PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(_core PRIVATE ndbridge::runtime ndbridge_host Python::NumPy ndbridge_dlpack)
target_compile_options(_core PRIVATE ${_ndbridge_options})
set_target_properties(_core PROPERTIES UNITY_BUILD ${NDBRIDGE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
_ndbridge_export_only(_core PyInit__core ndb_host_table)

if(SKBUILD)
  include(Wheel.cmake)
endif()

# Makes the package importable from the build folder.
set(package "${PROJECT_BINARY_DIR}/python/ndbridge")
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
file(MAKE_DIRECTORY "${package}")
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/ndbridge"
     ndbridge/*.py ndbridge/*.pyi ndbridge/*.pxd ndbridge/py.typed)
foreach(name IN LISTS files)
  cmake_path(GET name PARENT_PATH folder)
  file(MAKE_DIRECTORY "${package}/${folder}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/ndbridge/${name}" "${package}/${name}"
       SYMBOLIC COPY_ON_ERROR)
endforeach()
file(CREATE_LINK "${NDBRIDGE_INCLUDE_DIR}" "${package}/include" RESULT ignored SYMBOLIC)
