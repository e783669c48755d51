if(NOT (NDBRIDGE_CUDA AND NDBRIDGE_CUDA_INCLUDE_DIR))
  return()
endif()
link_libraries(test_system)

# With this folder on LD_LIBRARY_PATH, the double is the driver that is loaded.
file(GLOB sources CONFIGURE_DEPENDS double/*.cc)
add_library(cuda_double SHARED ${sources})
target_include_directories(cuda_double SYSTEM PUBLIC "${NDBRIDGE_CUDA_INCLUDE_DIR}")
target_link_libraries(cuda_double PRIVATE Threads::Threads)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/double")
if(WIN32)
  # Windows looks for it beside the program, and where Python is told to.
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/double")
  set_target_properties(cuda_double PROPERTIES PREFIX "" OUTPUT_NAME nvcuda
    RUNTIME_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
  file(CONFIGURE OUTPUT "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/sitecustomize.py"
       CONTENT "import os\nos.add_dll_directory(os.path.dirname(__file__))\n")
endif()

_ndbridge_add_module(gpu_probe gpu_probe.cc)
_ndbridge_add_table_module(gpu_operator gpu_operator.cc)
_ndbridge_add_table_module(gpu_operator_cuda gpu_operator_cuda.cc)

add_executable(gpu_test gpu_test.cc)
target_link_libraries(gpu_test PRIVATE ndbridge::convert GTest::gmock GTest::gtest_main)
if(TARGET Python::Python)
  target_sources(gpu_test PRIVATE table_test.cc)
  target_link_libraries(gpu_test PRIVATE ndbridge::runtime Python::Python)
endif()
target_compile_options(gpu_test PRIVATE -O0)
add_dependencies(gpu_test cuda_double)
add_dependencies(cpp_tests gpu_test)
add_test(NAME gpu COMMAND gpu_test --gtest_brief=1)
# Before GCC 14, the sanitizer can misjudge where a loaded library's thread-local
# memory lies, and then crashes in its search for leaks.
set_tests_properties(gpu PROPERTIES ENVIRONMENT ASAN_OPTIONS=intercept_tls_get_addr=0
  ENVIRONMENT_MODIFICATION
  "LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/double")
