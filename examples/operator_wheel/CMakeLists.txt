cmake_minimum_required(VERSION 3.26)
project(activations LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
find_package(ndbridge 0.3 CONFIG REQUIRED COMPONENTS headers)

Python_add_library(native MODULE USE_SABI 3.11 WITH_SOABI native.cc)
target_link_libraries(native PRIVATE ndbridge::headers)
set_target_properties(native PROPERTIES CXX_VISIBILITY_PRESET hidden)

# The stub is made from the module itself, and so is never out of date.
add_custom_command(TARGET native POST_BUILD
  COMMAND Python::Interpreter -m ndbridge --stub native > native.pyi
  WORKING_DIRECTORY "$<TARGET_FILE_DIR:native>" VERBATIM)

install(TARGETS native LIBRARY DESTINATION activations)
install(FILES "$<TARGET_FILE_DIR:native>/native.pyi" DESTINATION activations)
