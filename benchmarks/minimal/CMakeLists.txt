# The same one-function module on each library, built as that library's own
# documents say. weight.py times each target.
cmake_minimum_required(VERSION 3.26)
project(weight LANGUAGES C CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
set(root "${PROJECT_SOURCE_DIR}/../..")
add_subdirectory("${root}" ndbridge)
include("${root}/benchmarks/FindRivals.cmake")

foreach(language c cc)
  Python_add_library(table_${language} MODULE USE_SABI 3.11 "${root}/examples/minimal/twice.${language}")
  target_link_libraries(table_${language} PRIVATE ndbridge::headers)
endforeach()

Python_add_library(from_source MODULE ndbridge.cc)
target_link_libraries(from_source PRIVATE ndbridge::python)
set_target_properties(from_source PROPERTIES CXX_VISIBILITY_PRESET hidden)

nanobind_add_module(static_mode nanobind.cc)
nanobind_add_module(split_mode BACKEND_MODULE nanobind_backend nanobind.cc)
pybind11_add_module(on_pybind11 pybind11.cc)

add_library(on_tvm_ffi MODULE tvm_ffi.cc)
target_link_libraries(on_tvm_ffi PRIVATE rival_tvm_ffi)
