cmake_minimum_required(VERSION 3.25)
project(scaling LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(ndbridge CONFIG REQUIRED)

Python_add_library(scaling MODULE WITH_SOABI scaling.cc)
target_link_libraries(scaling PRIVATE ndbridge::python)
set_target_properties(scaling PROPERTIES CXX_VISIBILITY_PRESET hidden)
install(TARGETS scaling LIBRARY DESTINATION .)
