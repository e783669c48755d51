cmake_minimum_required(VERSION 3.26)
project(twice LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
find_package(ndbridge 0.3 CONFIG REQUIRED COMPONENTS headers)

Python_add_library(twice MODULE USE_SABI 3.11 WITH_SOABI ../twice.cc)
target_link_libraries(twice PRIVATE ndbridge::headers)
install(TARGETS twice LIBRARY DESTINATION .)
