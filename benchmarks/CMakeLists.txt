include(FindRivals.cmake)

# Every module gets the same compiler flags.
add_compile_options(-fno-plt)
include_directories("${PROJECT_SOURCE_DIR}")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/python")
set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)

_ndbridge_add_module(bench_ndbridge EXCLUDE_FROM_ALL modules/ndbridge.cc)
Python_add_library(bench_floor MODULE WITH_SOABI EXCLUDE_FROM_ALL modules/floor.cc)
target_link_libraries(bench_floor PRIVATE Python::NumPy)
nanobind_add_module(bench_nanobind NOMINSIZE NB_SUPPRESS_WARNINGS modules/nanobind.cc)
pybind11_add_module(bench_pybind11 NO_EXTRAS EXCLUDE_FROM_ALL modules/pybind11.cc)
set_target_properties(bench_nanobind PROPERTIES EXCLUDE_FROM_ALL ON)

# Each library's own array type, beside our casters.
_ndbridge_add_module(bench_nanobind_casters EXCLUDE_FROM_ALL modules/nanobind_casters.cc)
target_link_libraries(bench_nanobind_casters PRIVATE peer_nanobind)
_ndbridge_add_module(bench_pybind11_casters EXCLUDE_FROM_ALL modules/pybind11_casters.cc)
target_link_libraries(bench_pybind11_casters PRIVATE peer_pybind11)

foreach(peer nanobind pybind11)
  _ndbridge_add_table_module(bench_kernels_${peer} EXCLUDE_FROM_ALL modules/kernels_${peer}.cc)
  set_target_properties(bench_kernels_${peer} PROPERTIES NDBRIDGE_FULL_API ON)
  target_link_libraries(bench_kernels_${peer} PRIVATE peer_${peer} peer_eigen)
  # Where a short loop happens to lie can change its time by a third.
  target_compile_options(bench_kernels_${peer} PRIVATE -falign-loops=64)
endforeach()

foreach(peer nanobind pybind11)
  _ndbridge_add_table_module(bench_sparse_${peer} EXCLUDE_FROM_ALL modules/sparse.cc)
  set_target_properties(bench_sparse_${peer} PROPERTIES NDBRIDGE_FULL_API ON)
  target_compile_definitions(bench_sparse_${peer} PRIVATE BENCH_${peer})
  target_link_libraries(bench_sparse_${peer} PRIVATE peer_${peer} peer_eigen)
endforeach()

_ndbridge_add_table_module(bench_records EXCLUDE_FROM_ALL modules/records.cc)
set_target_properties(bench_records PROPERTIES NDBRIDGE_FULL_API ON)
target_link_libraries(bench_records PRIVATE peer_pybind11)

_ndbridge_add_table_module(bench_operators EXCLUDE_FROM_ALL modules/operators.cc)
target_compile_options(bench_operators PRIVATE -falign-loops=64)

_ndbridge_add_table_module(bench_ndb EXCLUDE_FROM_ALL modules/ndb.cc)
set_target_properties(bench_ndb PROPERTIES CXX_STANDARD 20)

add_library(bench_tvm_ffi MODULE EXCLUDE_FROM_ALL modules/tvm_ffi.cc)
target_link_libraries(bench_tvm_ffi PRIVATE rival_tvm_ffi Python::Module)

# For clang-tidy: weight.py builds these in a project of their own.
file(GLOB sources minimal/*.cc)
add_library(bench_weight OBJECT EXCLUDE_FROM_ALL ${sources})
target_link_libraries(bench_weight PRIVATE ndbridge::python peer_nanobind peer_pybind11 rival_tvm_ffi)

# What nanobind_add_module does for its split mode, which needs a newer CMake.
_ndbridge_add_table_module(bench_split EXCLUDE_FROM_ALL modules/split.cc)
set_target_properties(bench_split PROPERTIES CXX_STANDARD 20)
target_include_directories(bench_split SYSTEM PRIVATE "${nanobind_DIR}/../include")
target_compile_definitions(bench_split PRIVATE NB_BACKEND_MODULE=nanobind_backend)
target_compile_options(bench_split PRIVATE -fno-stack-protector)

add_executable(bench_embed EXCLUDE_FROM_ALL modules/embed.cc)
target_link_libraries(bench_embed PRIVATE ndbridge::embed ndbridge::runtime pybind11::headers)

add_executable(bench_workers EXCLUDE_FROM_ALL modules/workers.cc)
target_link_libraries(bench_workers PRIVATE ndbridge::worker)

add_custom_target(benchmarks
  DEPENDS bench_embed bench_workers bench_ndbridge bench_floor bench_nanobind bench_pybind11
          bench_nanobind_casters bench_pybind11_casters bench_ndb bench_split bench_tvm_ffi
          bench_kernels_nanobind bench_kernels_pybind11 bench_sparse_nanobind bench_sparse_pybind11
          bench_records bench_operators example_onnx)
