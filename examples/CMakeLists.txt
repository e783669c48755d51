_ndbridge_add_module(example_runtime runtime/module.cc runtime/runtime.cc)
target_include_directories(example_runtime PRIVATE "${PROJECT_SOURCE_DIR}")

if(TARGET ndbridge::embed)
  add_executable(example_frames embed/frames.cc)
  target_link_libraries(example_frames PRIVATE ndbridge::embed)
endif()

_ndbridge_add_module(scaling EXCLUDE_FROM_ALL project/scaling.cc)

# For clang-tidy: the tests build these as outsiders do.
_ndbridge_add_table_module(twice_c EXCLUDE_FROM_ALL minimal/twice.c)
_ndbridge_add_table_module(twice_cc EXCLUDE_FROM_ALL minimal/twice.cc)
