_ndbridge_add_module(example_runtime runtime/module.cc runtime/runtime.cc)
target_include_directories(example_runtime PRIVATE "${PROJECT_SOURCE_DIR}")

_ndbridge_add_table_module(example_weights weights/module.cc)

if(TARGET ndbridge::embed)
  add_executable(example_frames embed/frames.cc)
  target_link_libraries(example_frames PRIVATE ndbridge::headers)
  add_dependencies(example_frames _core)
  add_executable(example_server serve/server.cc serve/models.cc)
  set_target_properties(example_server PROPERTIES UNITY_BUILD ${NDBRIDGE_UNITY})
  target_include_directories(example_server PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(example_server PRIVATE ndbridge::embed)
endif()

_ndbridge_add_module(scaling EXCLUDE_FROM_ALL project/scaling.cc)

# For clang-tidy: the tests build these as outsiders do.
_ndbridge_add_table_module(twice_c EXCLUDE_FROM_ALL minimal/twice.c)
_ndbridge_add_table_module(twice_cc EXCLUDE_FROM_ALL minimal/twice.cc)
_ndbridge_add_table_module(example_norms EXCLUDE_FROM_ALL operators/norms.cc)
_ndbridge_add_table_module(example_activations EXCLUDE_FROM_ALL operator_wheel/native.cc)
add_library(example_hosts OBJECT EXCLUDE_FROM_ALL minimal/host.c minimal/host.cc)
target_link_libraries(example_hosts PRIVATE ndbridge::headers)
find_path(NDBRIDGE_FORTRAN_BINDING ISO_Fortran_binding.h HINTS ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})
if(NDBRIDGE_FORTRAN_BINDING AND NOT CMAKE_CROSSCOMPILING)
  add_library(example_glue OBJECT EXCLUDE_FROM_ALL ../bridge/ndbridge/fortran/ndbridge_glue.c)
  target_link_libraries(example_glue PRIVATE ndbridge::headers)
  # A copy, since Clang cannot read the other headers in GCC's folder.
  file(COPY "${NDBRIDGE_FORTRAN_BINDING}/ISO_Fortran_binding.h" DESTINATION fortran)
  target_include_directories(example_glue SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/fortran")
endif()
