include("${CMAKE_CURRENT_SOURCE_DIR}/FindPeers.cmake")
include_directories("${PROJECT_SOURCE_DIR}")
add_subdirectory("${PROJECT_SOURCE_DIR}/examples/onnx" "${PROJECT_BINARY_DIR}/examples/onnx")
add_custom_target(peer_tests DEPENDS example_onnx)

# Optimizing these templates would take most of the time.
add_compile_options(-O0)

add_subdirectory("${PROJECT_SOURCE_DIR}/examples/kernels" "${PROJECT_BINARY_DIR}/examples/kernels")
add_dependencies(peer_tests example_kernels)

foreach(peer pybind11 nanobind tensorflow onnxruntime)
  _ndbridge_add_module(probe_${peer} modules/${peer}.cc)
  target_link_libraries(probe_${peer} PRIVATE peer_${peer})
  add_dependencies(peer_tests probe_${peer})
endforeach()

# The docs' C++ blocks that include each adapter, or ndb/module.h. Programs get no Python.
add_library(peer_module INTERFACE)
foreach(peer pybind11 nanobind tensorflow onnxruntime module)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/tools/doc_examples.py"
            "${CMAKE_CURRENT_BINARY_DIR}/docs" ${peer}
    OUTPUT_VARIABLE examples COMMAND_ERROR_IS_FATAL ANY)
  foreach(source IN LISTS examples)
    cmake_path(GET source STEM name)
    if(name MATCHES "^docs_")
      add_executable(${name} "${source}")
      target_link_libraries(${name} PRIVATE ndbridge::convert)
      set_target_properties(${name} PROPERTIES
        RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/docs")
    else()
      _ndbridge_add_example(${name} "${source}")
    endif()
    target_link_libraries(${name} PRIVATE peer_${peer} peer_eigen)
    add_dependencies(peer_tests ${name})
  endforeach()
endforeach()

target_link_libraries(probe_tensorflow PRIVATE peer_nanobind)
target_link_libraries(probe_onnxruntime PRIVATE peer_nanobind)

foreach(peer pybind11 nanobind)
  _ndbridge_add_table_module(probe_ndb_${peer} modules/ndb_${peer}.cc)
  set_target_properties(probe_ndb_${peer} PROPERTIES NDBRIDGE_FULL_API ON)
  target_link_libraries(probe_ndb_${peer} PRIVATE peer_${peer})
  add_dependencies(peer_tests probe_ndb_${peer})
endforeach()

foreach(peer pybind11 nanobind)
  _ndbridge_add_table_module(probe_kernels_${peer} modules/kernels_bound.cc)
  set_target_properties(probe_kernels_${peer} PROPERTIES NDBRIDGE_FULL_API ON)
  target_compile_definitions(probe_kernels_${peer} PRIVATE PROBE_${peer})
  target_link_libraries(probe_kernels_${peer} PRIVATE peer_${peer})
  add_dependencies(peer_tests probe_kernels_${peer})
endforeach()

foreach(host plain pybind11 nanobind)
  _ndbridge_add_table_module(probe_adapters_${host} modules/adapters_${host}.cc)
  set_target_properties(probe_adapters_${host} PROPERTIES CXX_STANDARD 20)
  target_link_libraries(probe_adapters_${host} PRIVATE peer_eigen peer_opencv peer_torch)
  if(NOT host STREQUAL plain)
    set_target_properties(probe_adapters_${host} PROPERTIES NDBRIDGE_FULL_API ON)
    target_link_libraries(probe_adapters_${host} PRIVATE peer_${host})
  endif()
  add_dependencies(peer_tests probe_adapters_${host})
endforeach()
