# Each dependency is the parent project's target if there is one, else an
# installed package, else a download that is pinned by its hash.

option(NDBRIDGE_PYTHON "Define the targets that need Python and NumPy" ON)
option(NDBRIDGE_CUDA "Support CUDA if the Toolkit's headers are found" ON)

include(FetchContent)

# `apt` and `conda` are the packages that make the download unnecessary.
function(_ndbridge_download name url sha256 apt conda)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
  set(BUILD_TESTING OFF)
  set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
  set(archive "${CMAKE_BINARY_DIR}/_deps/${name}.tar.gz")
  string(TOUPPER "${name}" upper)
  if(NOT EXISTS "${archive}" AND NOT FETCHCONTENT_SOURCE_DIR_${upper})
    message(STATUS "ndbridge: downloading ${url}")
    file(DOWNLOAD "${url}" "${archive}" STATUS status TLS_VERIFY ON
         INACTIVITY_TIMEOUT 30)
    list(POP_FRONT status code)
    if(code)
      file(REMOVE "${archive}")
      message(FATAL_ERROR
        "ndbridge needs ${name}. It is not installed, and downloading it "
        "failed (${status}). Install ${apt}, or conda-forge's ${conda}.")
    endif()
  endif()
  if(NOT FETCHCONTENT_SOURCE_DIR_${upper})
    file(SHA256 "${archive}" found)
    if(NOT found STREQUAL sha256)
      file(REMOVE "${archive}")
      message(FATAL_ERROR
        "The download of ${url} has the SHA-256 hash ${found}, but ndbridge pins "
        "${sha256}. It was deleted. Try again, or install ${apt}, or "
        "conda-forge's ${conda}.")
    endif()
  endif()
  # CMake 3.25.1 would read a SYSTEM that follows the URL as a second one.
  FetchContent_Declare(${name} SYSTEM URL "${archive}" DOWNLOAD_EXTRACT_TIMESTAMP ON
                       ${ARGN})
  FetchContent_MakeAvailable(${name})
  set(${name}_SOURCE_DIR "${${name}_SOURCE_DIR}" PARENT_SCOPE)
endfunction()

if(NOT TARGET Threads::Threads)
  find_package(Threads REQUIRED GLOBAL)
endif()

if(NOT TARGET absl::statusor)
  find_package(absl CONFIG QUIET GLOBAL)
endif()
if(NOT TARGET absl::statusor)
  set(ABSL_PROPAGATE_CXX_STD ON)
  _ndbridge_download(absl
    https://github.com/abseil/abseil-cpp/archive/refs/tags/20250512.1.tar.gz
    9b7a064305e9fd94d124ffa6cc358592eb42b5da588fb4e07d09254aa40086db
    "apt's libabsl-dev" libabseil)
  set_property(DIRECTORY "${absl_SOURCE_DIR}" PROPERTY EXCLUDE_FROM_ALL ON)
endif()

if(NOT TARGET hwy AND NOT TARGET hwy::hwy)
  find_package(hwy CONFIG QUIET GLOBAL)
endif()
if(TARGET hwy)
  set(NDBRIDGE_HIGHWAY_TARGET hwy)
elseif(TARGET hwy::hwy)
  set(NDBRIDGE_HIGHWAY_TARGET hwy::hwy)
else()
  _ndbridge_download(highway
    https://github.com/google/highway/archive/refs/tags/1.0.3.tar.gz
    566fc77315878473d9a6bd815f7de78c73734acdcb745c3dde8579560ac5440e
    "apt's libhwy-dev" libhwy SOURCE_SUBDIR hwy)
  add_library(ndbridge_highway INTERFACE)
  target_include_directories(ndbridge_highway INTERFACE "${highway_SOURCE_DIR}")
  set(NDBRIDGE_HIGHWAY_TARGET ndbridge_highway)
endif()

if(NDBRIDGE_PYTHON AND NOT TARGET Python::NumPy)
  # Asked for a libpython that this Python lacks, CMake may take another version's,
  # and then reject the headers.
  set(_ndbridge_embed OPTIONAL_COMPONENTS Development.Embed)
  find_package(Python 3.11 QUIET COMPONENTS Interpreter)
  if(Python_FOUND AND NOT Python_LIBRARY)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c
        "import pathlib, sysconfig; v = sysconfig.get_config_var; print(int(bool(v('LIBDIR')) and not any(any(pathlib.Path(v(d)).glob('libpython' + v('LDVERSION') + '.*')) for d in ('LIBDIR', 'LIBPL'))), end='')"
      OUTPUT_VARIABLE _ndbridge_no_libpython ERROR_QUIET)
    if(_ndbridge_no_libpython)
      set(_ndbridge_embed "")
    endif()
  endif()
  find_package(Python 3.11 GLOBAL COMPONENTS Interpreter Development.Module NumPy
               ${_ndbridge_embed})
  if(NOT Python_FOUND OR Python_NumPy_VERSION VERSION_LESS 2)
    message(FATAL_ERROR
      "ndbridge needs Python 3.11 or later with its headers (apt's "
      "python3-dev) and NumPy 2 (pip's or conda-forge's numpy). Name the "
      "interpreter with -DPython_EXECUTABLE=..., or build without Python with "
      "-DNDBRIDGE_PYTHON=OFF.")
  endif()
endif()

# Python's prefix, and the folders of one of its packages.
function(_ndbridge_python_folders result package)
  set(folders "")
  if(NOT Python_EXECUTABLE)
    find_package(Python QUIET COMPONENTS Interpreter)
  endif()
  if(NDBRIDGE_HOST_PYTHON)  # A cross build names one that can run here.
    set(Python_EXECUTABLE "${NDBRIDGE_HOST_PYTHON}")
  endif()
  if(Python_EXECUTABLE)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c
        "import importlib.util as u, sys; s = u.find_spec(sys.argv[1]); print(sys.prefix, *(s.submodule_search_locations if s else ()), sep=';', end='')"
        ${package}
      OUTPUT_VARIABLE folders)
  endif()
  set(${result} "${folders}" PARENT_SCOPE)
endfunction()

function(_ndbridge_dlpack_is_recent result folder)
  file(STRINGS "${folder}/dlpack/dlpack.h" found REGEX "DLPackExchangeAPIHeader")
  if(NOT found)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Only the library's own sources read the header, so a parent's copy that is
# older than 1.3 is passed over, and does no harm.
set(_ndbridge_hints "")
if(TARGET dlpack::dlpack)
  get_target_property(_ndbridge_hints dlpack::dlpack INTERFACE_INCLUDE_DIRECTORIES)
  string(REGEX REPLACE "\\$<BUILD_INTERFACE:([^>]*)>" "\\1" _ndbridge_hints
         "${_ndbridge_hints}")
endif()
# apache-tvm-ffi, from DLPack's maintainers, is how pip can supply it.
_ndbridge_python_folders(_ndbridge_prefixes tvm_ffi)
list(TRANSFORM _ndbridge_prefixes APPEND /include)
list(APPEND _ndbridge_hints ${_ndbridge_prefixes})
find_path(NDBRIDGE_DLPACK_INCLUDE_DIR dlpack/dlpack.h HINTS ${_ndbridge_hints}
          VALIDATOR _ndbridge_dlpack_is_recent)
if(NOT NDBRIDGE_DLPACK_INCLUDE_DIR)
  _ndbridge_download(dlpack
    https://github.com/dmlc/dlpack/archive/v1.3.tar.gz
    f3d567f885f6c142183afc91a58873b31d0e0b36faa2e45c232b98c74596404f
    "pip's apache-tvm-ffi (apt's libdlpack-dev must be 1.3 or later)" dlpack
    SOURCE_SUBDIR include)
  set(NDBRIDGE_DLPACK_INCLUDE_DIR "${dlpack_SOURCE_DIR}/include")
endif()
# A copy, because the rest of that folder could shadow other dependencies.
configure_file("${NDBRIDGE_DLPACK_INCLUDE_DIR}/dlpack/dlpack.h"
               "${CMAKE_CURRENT_BINARY_DIR}/ndbridge_dlpack/dlpack/dlpack.h" COPYONLY)
add_library(ndbridge_dlpack INTERFACE)
target_include_directories(ndbridge_dlpack SYSTEM INTERFACE
                           "${CMAKE_CURRENT_BINARY_DIR}/ndbridge_dlpack")

function(_ndbridge_cuda_is_recent result folder)
  file(STRINGS "${folder}/cudaTypedefs.h" found REGEX "PFN_cuGetProcAddress_v12000")
  if(NOT found)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Two headers are all that is needed, so no compiler is looked for. They come
# with the Toolkit, and with pip's nvidia-cuda-runtime.
if(NDBRIDGE_CUDA)
  _ndbridge_python_folders(_ndbridge_nvidia nvidia)
  find_path(NDBRIDGE_CUDA_INCLUDE_DIR cudaTypedefs.h
    HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
    PATHS /usr/local/cuda /opt/cuda ${_ndbridge_nvidia}
    PATH_SUFFIXES include cu13/include cuda_runtime/include
    VALIDATOR _ndbridge_cuda_is_recent)
  if(NOT NDBRIDGE_CUDA_INCLUDE_DIR)
    message(STATUS "ndbridge: no cuda.h of CUDA 12 or later; building without CUDA")
  endif()
endif()
