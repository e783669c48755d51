if(NOT TARGET GTest::gmock)
  find_package(GTest CONFIG REQUIRED GLOBAL)
endif()
link_libraries(test_system)
add_custom_target(cpp_tests)

# One program for each folder under cpp/.
function(ndbridge_add_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS cpp/${folder}/*.cc)
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE GTest::gmock ndbridge_dlpack ${ARGN})
  # GoogleTest's headers and macros take most of the time to compile.
  set_target_properties(${folder}_test PROPERTIES UNITY_BUILD ${NDBRIDGE_UNITY})
  target_compile_options(${folder}_test PRIVATE -O0 $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  add_dependencies(cpp_tests ${folder}_test)
  add_test(NAME ${folder} COMMAND ${folder}_test --gtest_brief=1)
  set_tests_properties(${folder} PROPERTIES ENVIRONMENT
    "LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/lsan.supp:print_suppressions=0;ASAN_OPTIONS=allocator_may_return_null=1:malloc_context_size=2;TSAN_OPTIONS=allocator_may_return_null=1:suppressions=${CMAKE_CURRENT_SOURCE_DIR}/tsan.supp")
endfunction()

ndbridge_add_tests(core ndbridge::convert GTest::gtest_main)

# A worker needs the package, and for that, the library of the build's sanitizer.
set(preload "")
if(CMAKE_CXX_FLAGS MATCHES "sanitize=(.)")
  foreach(library lib${CMAKE_MATCH_1}san.so libstdc++.so)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${library}
                    OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE)
    string(APPEND preload "${path} ")
  endforeach()
endif()
add_library(test_workers INTERFACE)
target_compile_definitions(test_workers INTERFACE
  WORKER_PACKAGE="${PROJECT_BINARY_DIR}/python"
  WORKER_PRELOAD="${preload}"
  WORKER_PYTHON="${Python_EXECUTABLE}"
  WORKER_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/cpp/workers/script.py")
ndbridge_add_tests(workers ndbridge::worker test_workers GTest::gtest_main)
add_dependencies(workers_test _core)
# The other tests leave shared memory in use, which their process keeps an eye on.
add_test(NAME workers_idle COMMAND workers_test --gtest_filter=Idle.*)
get_property(variables TEST workers PROPERTY ENVIRONMENT)
set_property(TEST workers_idle PROPERTY ENVIRONMENT ${variables})
set_property(TEST workers APPEND PROPERTY ENVIRONMENT "GTEST_FILTER=-Driven.*:Idle.*")
# Under an emulator or a sanitizer, each worker takes seconds to start.
set_property(TEST workers PROPERTY TIMEOUT 1500)

add_library(c_layout OBJECT c/layout.c c/host_layout.c)
target_link_libraries(c_layout PRIVATE ndbridge::headers)
target_compile_options(c_layout PRIVATE -std=c11 -pedantic-errors -Wpadded)

# An extension module that lets pytest act as a runtime would.
_ndbridge_add_module(probe modules/probe.cc)
target_compile_definitions(probe PRIVATE PROBE_NAME=probe)

# The same again, with the default visibility that a careless build has.
_ndbridge_add_module(probe_twin modules/probe.cc)
target_compile_definitions(probe_twin PRIVATE PROBE_NAME=probe_twin)
set_target_properties(probe_twin PROPERTIES
  CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN OFF)

_ndbridge_add_module(blocking_probe modules/blocking.cc)

_ndbridge_add_table_module(ndb_probe modules/ndb_probe.cc)
target_compile_definitions(ndb_probe PRIVATE PROBE_INIT=PyInit_ndb_probe)
target_compile_options(ndb_probe PRIVATE -fno-exceptions -fno-rtti -Wpedantic -Wconversion -Wshadow)

_ndbridge_add_table_module(kernel_probe modules/kernel_probe.cc)
target_compile_options(kernel_probe PRIVATE -O1 -fno-exceptions -fno-rtti -Wpedantic -Wconversion -Wshadow)

_ndbridge_add_table_module(record_probe modules/record_probe.cc)
target_compile_options(record_probe PRIVATE -O0 -fno-exceptions -fno-rtti -Wpedantic -Wconversion -Wshadow)

_ndbridge_add_table_module(operator_probe modules/operator_probe.cc)
target_compile_options(operator_probe PRIVATE -O1 -fno-rtti -Wpedantic -Wshadow)

_ndbridge_add_module(ndb_linked modules/ndb_probe.cc)
target_compile_definitions(ndb_linked PRIVATE PROBE_INIT=PyInit_ndb_linked)
target_link_libraries(ndb_linked PRIVATE ndbridge::runtime)

_ndbridge_add_table_module(callback_probe modules/callback_probe.cc)
target_compile_definitions(callback_probe PRIVATE PROBE_INIT=PyInit_callback_probe)
target_compile_options(callback_probe PRIVATE -O1 -fno-exceptions -fno-rtti -Wpedantic -Wconversion -Wshadow)

_ndbridge_add_module(callback_linked modules/callback_probe.cc)
target_compile_definitions(callback_linked PRIVATE PROBE_INIT=PyInit_callback_linked)
target_compile_options(callback_linked PRIVATE -O0)
target_link_libraries(callback_linked PRIVATE ndbridge::runtime)

add_library(copying_plugin MODULE hosts/copying_plugin.cc)
target_link_libraries(copying_plugin PRIVATE ndbridge::convert)
# GCC's unique symbols would keep it loaded by chance.
_ndbridge_export_only(copying_plugin CopyOnThreads)
add_executable(unloader hosts/unloader.cc)
target_compile_definitions(unloader PRIVATE PLUGIN="$<TARGET_FILE:copying_plugin>")
add_dependencies(unloader copying_plugin)
add_dependencies(cpp_tests unloader)
add_test(NAME unloader COMMAND unloader)

if(TARGET ndbridge::embed)
  include(Hosting.cmake)
endif()

# For clang-tidy: the tests build these as outsiders do.
add_executable(consumer EXCLUDE_FROM_ALL packaging/consumer/main.cc)
target_link_libraries(consumer PRIVATE ndbridge::convert)
foreach(suffix IN ITEMS c cc)
  add_executable(any_python_${suffix} EXCLUDE_FROM_ALL any_python/host.${suffix})
  target_link_libraries(any_python_${suffix} PRIVATE ndbridge::headers)
endforeach()

# Every C++ block in the docs is compiled, and pytest runs it.
file(GLOB pages CONFIGURE_DEPENDS
     "${PROJECT_SOURCE_DIR}/README.md" "${PROJECT_SOURCE_DIR}/docs/*.md")
set(extract "${PROJECT_SOURCE_DIR}/tools/doc_examples.py")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages} "${extract}")
if(NOT NDBRIDGE_HOST_PYTHON)
  set(NDBRIDGE_HOST_PYTHON "${Python_EXECUTABLE}")
endif()
execute_process(COMMAND "${NDBRIDGE_HOST_PYTHON}" "${extract}" "${CMAKE_CURRENT_BINARY_DIR}/docs"
                OUTPUT_VARIABLE examples COMMAND_ERROR_IS_FATAL ANY)
foreach(source IN LISTS examples)
  cmake_path(GET source STEM name)
  if(name MATCHES "^docs_")
    if(NOT TARGET ndbridge::embed)
      continue()
    endif()
    add_executable(${name} "${source}")
    file(STRINGS "${source}" on_headers REGEX "ndbridge/(ndb/)?host.h")
    if(on_headers)
      target_link_libraries(${name} PRIVATE ndbridge::headers)
      set_target_properties(${name} PROPERTIES CXX_STANDARD 17)
    else()
      target_link_libraries(${name} PRIVATE ndbridge::embed)
    endif()
    set_target_properties(${name} PROPERTIES
      RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/docs")
  else()
    _ndbridge_add_example(${name} "${source}")
  endif()
  target_compile_options(${name} PRIVATE -O0)
endforeach()
