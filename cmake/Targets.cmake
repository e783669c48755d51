# The library's targets, one for each folder under NDBRIDGE_INCLUDE_DIR. Abseil
# has no stable ABI, so they are always compiled in the build that uses them, as
# static libraries with hidden symbols.
#
# Two pairs link each other, because a later layer defines what an earlier one
# declares: sharing allocates for core, and cuda fills in device's tables.

option(NDBRIDGE_UNITY "Compile each target as one file, in half the time" ON)
mark_as_advanced(NDBRIDGE_UNITY)

function(_ndbridge_library folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${NDBRIDGE_INCLUDE_DIR}/ndbridge/${folder}/*.cc")
  set(target ndbridge_${folder})
  add_library(${target} STATIC EXCLUDE_FROM_ALL ${sources})
  target_include_directories(${target} PUBLIC "${NDBRIDGE_INCLUDE_DIR}")
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE ${_ndbridge_options})
  target_link_libraries(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${NDBRIDGE_UNITY}
    UNITY_BUILD_BATCH_SIZE 0
    POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)
endfunction()

_ndbridge_library(platform
  PUBLIC absl::span absl::status absl::statusor absl::strings
  PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(${_ndbridge_lone_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(NDBRIDGE_FAULT_POINTS)
  target_compile_definitions(ndbridge_platform PUBLIC NDBRIDGE_FAULT_POINTS)
endif()

_ndbridge_library(core PUBLIC ndbridge_platform PRIVATE ndbridge_sharing absl::cord ndbridge_dlpack)
_ndbridge_library(sharing PUBLIC ndbridge_core)
add_library(ndbridge::core ALIAS ndbridge_core)

_ndbridge_library(device PUBLIC ndbridge_core PRIVATE ndbridge_cuda absl::function_ref)
_ndbridge_library(cuda PUBLIC ndbridge_device PRIVATE absl::function_ref)
add_library(ndbridge::cuda ALIAS ndbridge_cuda)
if(NDBRIDGE_CUDA AND NDBRIDGE_CUDA_INCLUDE_DIR)
  target_include_directories(ndbridge_cuda SYSTEM PRIVATE "${NDBRIDGE_CUDA_INCLUDE_DIR}")
  target_compile_definitions(ndbridge_cuda PRIVATE NDBRIDGE_HAS_CUDA)
endif()

_ndbridge_library(convert PUBLIC ndbridge_cuda absl::function_ref PRIVATE absl::civil_time)
_ndbridge_library(blocks PUBLIC ndbridge_convert)
add_library(ndbridge::convert ALIAS ndbridge_blocks)  # For convert/block_tensor.h.

# Highway's headers alone; each_target.h says why. The SIMD loops rely on the
# vectorizer and on exact rounding in every build type. Having options of their
# own also keeps these two sources out of the unity files.
set_source_files_properties(
  "${NDBRIDGE_INCLUDE_DIR}/ndbridge/convert/internal/loops.cc"
  "${NDBRIDGE_INCLUDE_DIR}/ndbridge/blocks/internal/block_loops.cc"
  PROPERTIES COMPILE_OPTIONS "${_ndbridge_loop_options}")
foreach(_ndbridge_target ndbridge_convert ndbridge_blocks)
  target_include_directories(${_ndbridge_target} SYSTEM PRIVATE
    "$<TARGET_PROPERTY:${NDBRIDGE_HIGHWAY_TARGET},INTERFACE_INCLUDE_DIRECTORIES>")
endforeach()

_ndbridge_library(operators PUBLIC ndbridge_convert PRIVATE absl::inlined_vector)
target_compile_options(ndbridge_operators PRIVATE ${_ndbridge_scalar_options})  # As for `c`.
_ndbridge_library(worker PUBLIC ndbridge::convert PRIVATE absl::cord absl::inlined_vector)
add_library(ndbridge::worker ALIAS ndbridge_worker)
set(_ndbridge_python python3)
if(Python_EXECUTABLE)
  cmake_path(SET _ndbridge_python "${Python_EXECUTABLE}")  # With forward slashes.
endif()
target_compile_definitions(ndbridge_worker PRIVATE NDBRIDGE_DEFAULT_PYTHON="${_ndbridge_python}")

if(NDBRIDGE_PYTHON)
  _ndbridge_library(python
    PUBLIC ndbridge::convert ndbridge_operators absl::any_invocable Python::Module
    PRIVATE Python::NumPy ndbridge_dlpack absl::cord absl::inlined_vector ${CMAKE_DL_LIBS})
  # The one file that defines NumPy's function table.
  set_source_files_properties(
    "${NDBRIDGE_INCLUDE_DIR}/ndbridge/python/internal/numpy/dtypes.cc" PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON)

  _ndbridge_library(c
    PUBLIC ndbridge_python ndbridge::headers
    PRIVATE Python::NumPy ndbridge_dlpack absl::inlined_vector)
  # Its hot entries fill in small structs, which vector moves only slow down.
  target_compile_options(ndbridge_c PRIVATE ${_ndbridge_scalar_options})
  add_library(ndbridge::python ALIAS ndbridge_c)

  # With this, ndb.h and ndb_import() also use the binary's own table.
  add_library(ndbridge_runtime INTERFACE)
  add_library(ndbridge::runtime ALIAS ndbridge_runtime)
  target_link_libraries(ndbridge_runtime INTERFACE ndbridge::python)
  # So that it comes before a libpython that a program lists after it.
  set_property(TARGET ndbridge_runtime PROPERTY INTERFACE_LINK_LIBRARIES_DIRECT ndbridge::python)
  target_compile_definitions(ndbridge_runtime INTERFACE NDB_LINKED)

  # The package has this too, for a worker's side, and so it links no libpython.
  _ndbridge_library(embed
    PUBLIC ndbridge::python ndbridge::worker
    PRIVATE absl::inlined_vector Threads::Threads ${CMAKE_DL_LIBS})
  # Their Python code is compiled in, as bytes, because MSVC limits the length of a
  # string literal. The files of scripts/ go into one, each after its name.
  function(_ndbridge_write_bytes name hex)
    string(REGEX REPLACE "(..)" "'\\\\x\\1',\n" bytes "${hex}")
    file(CONFIGURE OUTPUT ndbridge_generated/${name}.inc CONTENT "@bytes@" @ONLY)
  endfunction()
  file(GLOB_RECURSE _ndbridge_files CONFIGURE_DEPENDS
    "${NDBRIDGE_INCLUDE_DIR}/ndbridge/embed/*.py" "${NDBRIDGE_INCLUDE_DIR}/ndbridge/python/*.py")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${_ndbridge_files})
  set(_ndbridge_package "")
  foreach(_ndbridge_file IN LISTS _ndbridge_files)
    cmake_path(GET _ndbridge_file STEM _ndbridge_name)
    file(READ "${_ndbridge_file}" _ndbridge_bytes HEX)
    if(_ndbridge_file MATCHES "/embed/internal/scripts/[^/]*$")
      string(HEX "${_ndbridge_name}" _ndbridge_name)
      string(APPEND _ndbridge_package "${_ndbridge_name}00${_ndbridge_bytes}00")
    else()
      _ndbridge_write_bytes(${_ndbridge_name}_py "${_ndbridge_bytes}")
    endif()
  endforeach()
  _ndbridge_write_bytes(scripts_package "${_ndbridge_package}")
  foreach(_ndbridge_target ndbridge_python ndbridge_embed)
    target_include_directories(${_ndbridge_target} PRIVATE
      "${CMAKE_CURRENT_BINARY_DIR}/ndbridge_generated")
  endforeach()
  target_compile_definitions(ndbridge_embed PRIVATE NDBRIDGE_DEFAULT_PYTHON="${_ndbridge_python}")

  _ndbridge_library(host PUBLIC ndbridge_embed PRIVATE absl::inlined_vector)
endif()

if(NDBRIDGE_PYTHON AND TARGET Python::Python)
  add_library(ndbridge_hosting INTERFACE)
  add_library(ndbridge::embed ALIAS ndbridge_hosting)
  # libpython comes after the library that needs it, for linkers that read in order.
  target_link_libraries(ndbridge_hosting INTERFACE ndbridge_host Python::Python)
  target_link_options(ndbridge_hosting INTERFACE ${_ndbridge_host_link_options})
endif()
