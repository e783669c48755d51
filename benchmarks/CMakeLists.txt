include("${PROJECT_SOURCE_DIR}/tests/peers/FindPeers.cmake")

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

# Never linked: the benchmark times their compile commands.
add_library(bench_minimal OBJECT EXCLUDE_FROM_ALL
            modules/minimal_ndbridge.cc modules/minimal_pybind11.cc)
target_link_libraries(bench_minimal PRIVATE ndbridge::python pybind11::headers)

add_executable(bench_embed EXCLUDE_FROM_ALL modules/embed.cc)
target_link_libraries(bench_embed PRIVATE ndbridge::embed pybind11::headers)

add_custom_target(benchmarks
  DEPENDS bench_embed bench_ndbridge bench_floor bench_nanobind bench_pybind11
          bench_nanobind_casters bench_pybind11_casters example_onnx)
