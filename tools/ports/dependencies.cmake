# Included after project() in a cross build, where CMake cannot ask the target's
# Python about itself, or find a GoogleTest for it.
# PORT_PYTHON is that Python's folder.

file(GLOB Python_INCLUDE_DIR "${PORT_PYTHON}/include/Python.h" "${PORT_PYTHON}/include/*/Python.h")
cmake_path(GET Python_INCLUDE_DIR PARENT_PATH Python_INCLUDE_DIR)
file(GLOB Python_LIBRARY "${PORT_PYTHON}/libs/python3??.lib"
     "${PORT_PYTHON}/lib/libpython3.??.so" "${PORT_PYTHON}/lib/libpython3.??.dylib")
find_package(Python REQUIRED GLOBAL COMPONENTS Development.Module Development.Embed)

file(GLOB numpy "${PORT_PYTHON}/Lib/site-packages/numpy" "${PORT_PYTHON}/lib/python3.??/site-packages/numpy")
add_library(Python::NumPy INTERFACE IMPORTED GLOBAL)
target_include_directories(Python::NumPy INTERFACE "${numpy}/_core/include")
target_link_libraries(Python::NumPy INTERFACE Python::Module)

if(WIN32)
  set(Python_EXECUTABLE "${PORT_PYTHON}/python.exe")
else()
  set(Python_EXECUTABLE "${PORT_PYTHON}/bin/python")
endif()

block()
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_VISIBILITY_PRESET hidden)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
  set(INSTALL_GTEST OFF CACHE BOOL "")
  add_compile_options(-O0)
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL SYSTEM)
  set_property(DIRECTORY PROPERTY COMPILE_OPTIONS "")
endblock()
if(APPLE)
  # Zig's linker cannot make a bundle. Python loads a library just as well.
  set(CMAKE_SHARED_MODULE_CREATE_C_FLAGS -shared)
  set(CMAKE_SHARED_MODULE_CREATE_CXX_FLAGS -shared)
  # After Apple's <math.h>, Zig's <float.h> is empty.
  target_compile_definitions(gtest PUBLIC FLT_MAX=__FLT_MAX__ DBL_MAX=__DBL_MAX__)
endif()
