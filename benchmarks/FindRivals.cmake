# Finds nanobind and pybind11, and defines rival_tvm_ffi, from the environment of
# the Python that is being built for.

foreach(question IN ITEMS "nanobind;--cmake_dir" "pybind11;--cmakedir"
                          "tvm_ffi.config;--includedir" "tvm_ffi.config;--libfiles")
  execute_process(COMMAND "${Python_EXECUTABLE}" -m ${question} OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND answers "${answer}")
endforeach()
list(POP_FRONT answers nanobind_DIR pybind11_DIR tvm_ffi_include tvm_ffi_library)
find_package(nanobind CONFIG REQUIRED)
find_package(pybind11 CONFIG REQUIRED)

add_library(rival_tvm_ffi INTERFACE)
target_include_directories(rival_tvm_ffi SYSTEM INTERFACE "${tvm_ffi_include}")
target_compile_features(rival_tvm_ffi INTERFACE cxx_std_17)
target_link_libraries(rival_tvm_ffi INTERFACE "${tvm_ffi_library}")
