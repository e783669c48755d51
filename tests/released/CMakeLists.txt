# The last release's examples and manual, on this build's libraries. `dev` asks
# for this folder with NDBRIDGE_BUILD_RELEASED, after it has unpacked the release.
set(release "${PROJECT_SOURCE_DIR}/build/released")
if(NOT EXISTS "${release}/source")
  return()
endif()

# All that must compile, in one target for what needs peers and one for the rest.
add_custom_target(released)
add_custom_target(released_peers)

# Without SOURCES, `target` exists already.
function(ndbridge_add_released form target)
  cmake_parse_arguments(PARSE_ARGV 2 given "" LIBRARY "PEERS;SOURCES")
  if(given_PEERS AND NOT NDBRIDGE_BUILD_PEERS)
    return()
  endif()
  if(given_SOURCES)
    list(TRANSFORM given_SOURCES PREPEND "${release}/${form}/")
    list(POP_FRONT given_SOURCES first)
    if(given_LIBRARY)
      add_executable(${target} "${first}")
    else()
      _ndbridge_add_example(${target} "${first}")
    endif()
    target_sources(${target} PRIVATE ${given_SOURCES})
    target_include_directories(${target} PRIVATE "${release}/${form}")
    target_link_libraries(${target} PRIVATE ${given_LIBRARY} ${given_PEERS})
    target_compile_options(${target} PRIVATE -O0)
    set_target_properties(${target} PROPERTIES
      COMPILE_WARNING_AS_ERROR OFF
      EXCLUDE_FROM_ALL ON
      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  endif()
  file(GENERATE OUTPUT ${target}.path CONTENT "$<TARGET_FILE:${target}>")
  if(form STREQUAL upgraded AND given_PEERS)
    add_dependencies(released_peers ${target})
  elseif(form STREQUAL upgraded)
    add_dependencies(released ${target})
  endif()
endfunction()

execute_process(COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/release.py"
                OUTPUT_VARIABLE targets COMMAND_ERROR_IS_FATAL ANY)
cmake_language(EVAL CODE "${targets}")

# Which targets there are depends on how today's code differs from the release's.
file(GLOB_RECURSE examples CONFIGURE_DEPENDS
     "${PROJECT_SOURCE_DIR}/examples/*.[ch]" "${PROJECT_SOURCE_DIR}/examples/*.cc")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
             ${examples} breaks.toml release.py)
