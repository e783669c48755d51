# What differs between systems and compilers. No other CMake file of the library
# names either.

# For the library's own sources. Results must not depend on whether a processor
# can fuse a product with a sum, which MSVC does only when told to.
if(MSVC)
  set(_ndbridge_options /bigobj /permissive- /utf-8 $<$<CONFIG:>:/O2>)
  # Or the first lock crashes, if the process has loaded an older msvcp140.dll.
  list(APPEND _ndbridge_options /D_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR)
  set(_ndbridge_loop_options /fp:precise)
  set(_ndbridge_scalar_options "")
  set(_ndbridge_warnings /W3 /wd4244 /wd4267 /D_CRT_SECURE_NO_WARNINGS)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    list(APPEND _ndbridge_options /clang:-ffp-contract=off)
  endif()
else()
  set(_ndbridge_options -ffp-contract=off $<$<CONFIG:>:-O2>)
  set(_ndbridge_loop_options -O3 -fno-fast-math -fno-trapping-math -ffp-contract=off)
  set(_ndbridge_scalar_options -fno-tree-vectorize -fno-tree-slp-vectorize)
  set(_ndbridge_warnings -Wall -Wextra -Wno-missing-field-initializers)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  # GCC 12 may move eight bytes through an MMX register and leave it in use,
  # which turns the thread's next long double result into NaN.
  list(APPEND _ndbridge_options -mno-mmx)
endif()
if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC spills AVX registers as if the stack were aligned for them, and on
  # Windows it is not.
  list(APPEND _ndbridge_loop_options -Wa,-muse-unaligned-vector-move)
endif()

set(_ndbridge_link_options "")
set(_ndbridge_host_link_options "")
if(NOT WIN32)
  # With a static libpython, extension modules need the program's symbols.
  set(_ndbridge_host_link_options -rdynamic)
endif()
if(NOT WIN32 AND NOT APPLE)
  set(_ndbridge_link_options LINKER:--as-needed)
  # With sections, a user's --gc-sections drops the parts that they do not call.
  list(APPEND _ndbridge_options -fno-plt -ffunction-sections -fdata-sections)
endif()

# Keeps <windows.h>, and its macros, out of the other sources.
file(GLOB _ndbridge_lone_sources "${NDBRIDGE_INCLUDE_DIR}/ndbridge/platform/internal/windows/*.cc")

# Makes the symbols after `target` all that a module exports. On Windows only what
# is marked is.
function(_ndbridge_export_only target)
  set(list "${CMAKE_CURRENT_BINARY_DIR}/${target}.exports")
  if(APPLE)
    list(JOIN ARGN "\n_" symbols)
    file(CONFIGURE OUTPUT "${list}" CONTENT "_${symbols}\n")
    target_link_options(${target} PRIVATE "LINKER:-exported_symbols_list,${list}")
  elseif(NOT WIN32)
    file(CONFIGURE OUTPUT "${list}" CONTENT "{ global: ${ARGN}; local: *; };\n")
    target_link_options(${target} PRIVATE "LINKER:--version-script=${list}")
  endif()
endfunction()

# Installs the shared libraries whose names match `pattern` in the folder `libs`
# beside a module, which then uses them. Only Linux can do that without
# rewriting them; elsewhere the module goes on using the installed ones.
function(_ndbridge_bundle_libraries target pattern destination)
  if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    return()
  endif()
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/libs")
  # The older tag also finds the libraries that those libraries need.
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  string(CONFIGURE [[
    file(GET_RUNTIME_DEPENDENCIES MODULES "$<TARGET_FILE:@target@>"
         RESOLVED_DEPENDENCIES_VAR libraries
         PRE_INCLUDE_REGEXES "@pattern@" PRE_EXCLUDE_REGEXES ".")
    set(folder "${CMAKE_INSTALL_PREFIX}/@destination@/libs")
    file(MAKE_DIRECTORY "${folder}")
    foreach(library IN LISTS libraries)
      get_filename_component(name "${library}" NAME)
      file(COPY_FILE "${library}" "${folder}/${name}")
    endforeach()
  ]] code @ONLY)
  install(CODE "${code}")
endfunction()
