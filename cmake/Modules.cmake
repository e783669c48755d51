# How this project builds its own extension modules. It is not installed.

# An extension module of this project, built into the folder that `dev` puts
# on PYTHONPATH.
function(_ndbridge_add_module name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  target_link_libraries(${name} PRIVATE ndbridge::python)
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/python")
endfunction()

# The same for a module on the package's C table, which gets the least that it
# may: C++17, and the limited API unless Python is free-threaded.
function(_ndbridge_add_table_module name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  target_link_libraries(${name} PRIVATE ndbridge::headers)
  if(MSVC)  # Python's header asks for python3.lib.
    target_link_directories(${name} PRIVATE ${Python_LIBRARY_DIRS})
  endif()
  if(NOT Python_SOABI MATCHES "[0-9]t-")
    target_compile_definitions(${name} PRIVATE
      $<$<NOT:$<BOOL:$<TARGET_PROPERTY:NDBRIDGE_FULL_API>>>:Py_LIMITED_API=0x030B0000>)
  endif()
  set_target_properties(${name} PROPERTIES
    CXX_STANDARD 17 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/python")
endfunction()

# A module from the docs, of either kind.
function(_ndbridge_add_example name source)
  file(STRINGS "${source}" on_table REGEX "ndbridge/(ndb[./]|c_api)")
  file(STRINGS "${source}" with_binder REGEX "nanobind|pybind11")
  if(on_table)
    _ndbridge_add_table_module(${name} "${source}")
    target_compile_options(${name} PRIVATE $<$<COMPILE_LANG_AND_ID:C,GNU,Clang,AppleClang>:-Wno-unused-parameter>)
    set_target_properties(${name} PROPERTIES NDBRIDGE_FULL_API "${with_binder}")
  else()
    _ndbridge_add_module(${name} "${source}")
  endif()
endfunction()
