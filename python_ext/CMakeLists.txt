file(GLOB sources CONFIGURE_DEPENDS *.cc)
_ndbridge_add_module(_core ${sources})
target_include_directories(_core PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(_core PRIVATE ndbridge::runtime Python::NumPy ndbridge_dlpack)
target_compile_options(_core PRIVATE -fno-plt)
target_link_options(_core PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

if(SKBUILD)
  include(Wheel.cmake)
endif()

# Makes the package importable from the build folder.
set(package "${PROJECT_BINARY_DIR}/python/ndbridge")
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
file(MAKE_DIRECTORY "${package}")
file(GLOB files CONFIGURE_DEPENDS ndbridge/*.py ndbridge/*.pyi ndbridge/*.pxd ndbridge/py.typed)
foreach(file IN LISTS files)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK "${file}" "${package}/${name}" SYMBOLIC COPY_ON_ERROR)
endforeach()
file(CREATE_LINK "${NDBRIDGE_INCLUDE_DIR}" "${package}/include" RESULT ignored SYMBOLIC)
