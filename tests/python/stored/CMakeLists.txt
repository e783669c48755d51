# The package of the release in the folder RELEASE, and a host on that release.
cmake_minimum_required(VERSION 3.25)
project(recorder LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development)
set(NDBRIDGE_BUILD_PACKAGE ON CACHE BOOL "")
add_subdirectory("${RELEASE}" release)
add_executable(host host.cc)
target_link_libraries(host PRIVATE ndbridge::embed)
