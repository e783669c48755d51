# An outside project. SOURCE names ndbridge's folder; without it, it is found.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(SOURCE)
  include(FetchContent)
  FetchContent_Declare(ndbridge SOURCE_DIR "${SOURCE}")
  FetchContent_MakeAvailable(ndbridge)
else()
  find_package(ndbridge 0.1 CONFIG REQUIRED)
  find_package(ndbridge CONFIG REQUIRED)  # As another dependency would.
endif()

add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE ndbridge::convert)

if(TARGET ndbridge::python)
  Python_add_library(scaling MODULE WITH_SOABI scaling.cc)
  target_link_libraries(scaling PRIVATE ndbridge::python)
endif()
