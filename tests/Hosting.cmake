# The tests that host Python, and so need libpython.

add_compile_definitions(PYTHON="${Python_EXECUTABLE}")
ndbridge_add_tests(python ndbridge::python Python::Python ${_ndbridge_host_link_options})
ndbridge_add_tests(table ndbridge::runtime Python::Python ${_ndbridge_host_link_options})
target_sources(table_test PRIVATE cpp/python/main.cc)
ndbridge_add_tests(uninitialized ndbridge::runtime Python::Python ${_ndbridge_host_link_options})

# It replaces malloc, which the sanitizers do too, which free-threaded Python does
# not use, and which the linkers of macOS and MSVC cannot do.
if((LINUX OR MINGW) AND NOT CMAKE_CXX_FLAGS MATCHES sanitize AND NOT Python_SOABI MATCHES "[0-9]t-")
  ndbridge_add_tests(faults ndbridge::embed ndbridge::runtime)
  target_sources(faults_test PRIVATE cpp/python/main.cc)
  if(MINGW)
    target_link_options(faults_test PRIVATE LINKER:--wrap=malloc)
  endif()
  set_tests_properties(faults PROPERTIES ENVIRONMENT PYTHONMALLOC=malloc)
endif()

# It links no ndbridge, and finds this build's package as a user's host would.
ndbridge_add_tests(headers ndbridge::headers test_workers)
target_compile_definitions(headers_test PRIVATE
  HEADERS_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/cpp/headers/script.py")
add_dependencies(headers_test _core)
set_property(TEST headers APPEND PROPERTY ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
if(preload)  # The Python that the loader asks opens the package too.
  set_property(TEST headers APPEND PROPERTY ENVIRONMENT "LD_PRELOAD=${preload}")
endif()

# The loader's host: alone, beside a libpython of its own, and as a plug-in.
add_executable(c_host hosts/c_host.c)
add_executable(c_host_linked hosts/c_host.c)
add_library(c_plugin MODULE hosts/c_host.c)
foreach(target c_host c_host_linked c_plugin)
  set_target_properties(${target} PROPERTIES LINK_LIBRARIES "ndbridge::headers;Threads::Threads")
  target_compile_options(${target} PRIVATE -std=c11 -pedantic-errors -O0)
endforeach()
target_link_libraries(c_host_linked PRIVATE Python::Python)
target_compile_definitions(c_host_linked PRIVATE WITH_LIBPYTHON)
add_executable(c_plugin_host hosts/loader.cc)
target_compile_definitions(c_plugin_host PRIVATE PLUGIN="$<TARGET_FILE:c_plugin>")
add_dependencies(c_host c_host_linked c_plugin c_plugin_host _core)

add_executable(shipped hosts/shipped.cc)
target_link_libraries(shipped PRIVATE ndbridge::embed)
set_target_properties(shipped PROPERTIES
  BUILD_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@executable_path,$ORIGIN>/python/lib")

add_executable(runner hosts/runner.cc)
target_link_libraries(runner PRIVATE ndbridge::embed)
target_compile_options(runner PRIVATE -O0)

add_executable(script_host hosts/script_host.cc)
target_link_libraries(script_host PRIVATE ndbridge::embed)
target_compile_options(script_host PRIVATE -O0)
add_dependencies(script_host _core)

add_executable(stored_host python/stored/host.cc)
target_link_libraries(stored_host PRIVATE ndbridge::embed)
target_compile_options(stored_host PRIVATE -O0)

set(scenario_files hosts/scenarios.cc hosts/scripts.cc hosts/objects.cc hosts/limits.cc
                   hosts/coroutines.cc hosts/reloads.cc hosts/options.cc hosts/workers.cc
                   hosts/loans.cc hosts/tensors.cc hosts/started_calls.cc)
add_library(scenarios MODULE ${scenario_files})
set_target_properties(scenarios PROPERTIES UNITY_BUILD ${NDBRIDGE_UNITY})
target_link_libraries(scenarios PRIVATE ndbridge::embed test_workers GTest::gmock)
target_compile_options(scenarios PRIVATE -O0)
target_compile_definitions(scenarios PRIVATE
  LIBPYTHON="$<TARGET_FILE:Python::Python>"
  LOCKING="${CMAKE_CURRENT_SOURCE_DIR}/hosts/locking.py"
  MODELS="${CMAKE_CURRENT_SOURCE_DIR}/hosts/models.py"
  SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/hosts/script.py"
  TENSORS="${CMAKE_CURRENT_SOURCE_DIR}/hosts/tensors.py")
add_executable(host hosts/loader.cc)
target_compile_definitions(host PRIVATE PLUGIN="$<TARGET_FILE:scenarios>")
add_dependencies(host scenarios _core)
add_dependencies(cpp_tests host)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${scenario_files})
foreach(file IN LISTS scenario_files)
  file(STRINGS ${file} found REGEX "^TEST\\(Host, ")
  list(APPEND scenarios ${found})
endforeach()
list(TRANSFORM scenarios REPLACE "TEST\\(Host, ([A-Za-z]+).*" "Host.\\1")
foreach(scenario IN LISTS scenarios)
  add_test(NAME ${scenario} COMMAND host --gtest_filter=${scenario})
  # Several of them leak on purpose: they outlive Python.
  set_tests_properties(${scenario} PROPERTIES TIMEOUT 60
    ENVIRONMENT "VIRTUAL_ENV=;ASAN_OPTIONS=detect_leaks=0;TSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/tsan.supp")
endforeach()
set_tests_properties(Host.DeadlinesLeaveNoLockHeld PROPERTIES TIMEOUT 300)
