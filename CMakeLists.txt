cmake_minimum_required(VERSION 3.25)
project(ndbridge VERSION 0.1.0 LANGUAGES CXX)

option(NDBRIDGE_PYTHON "Define the targets that need Python and NumPy" ON)
option(NDBRIDGE_BUILD_PACKAGE "Build the Python package" ${PROJECT_IS_TOP_LEVEL})
option(NDBRIDGE_BUILD_TESTS "Build the tests and the examples" OFF)
option(NDBRIDGE_BUILD_PEERS "With the tests, build those that need other libraries, and the benchmarks" OFF)

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_EXTENSIONS OFF)
  set(CMAKE_CXX_VISIBILITY_PRESET hidden)
  set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
  add_link_options(LINKER:--as-needed)
endif()

set(NDBRIDGE_INCLUDE_DIR "${PROJECT_SOURCE_DIR}/bridge")
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

# An extension module of this project, built into the folder that `dev` puts
# on PYTHONPATH.
function(ndbridge_add_module name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  target_link_libraries(${name} PRIVATE ndbridge::python)
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/python")
endfunction()

if(NDBRIDGE_PYTHON AND NDBRIDGE_BUILD_PACKAGE)
  add_subdirectory(python_ext)
endif()
if(NDBRIDGE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
if(NDBRIDGE_BUILD_PEERS)
  add_subdirectory(tests/peers)
  add_subdirectory(benchmarks)
endif()
