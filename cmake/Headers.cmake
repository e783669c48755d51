# The target for c_api.h and ndb.h, which need nothing else but Python's headers.

if(NOT TARGET ndbridge::headers)
  add_library(ndbridge_headers INTERFACE)
  add_library(ndbridge::headers ALIAS ndbridge_headers)
  target_include_directories(ndbridge_headers INTERFACE "${NDBRIDGE_INCLUDE_DIR}")
  if(CMAKE_CXX_COMPILER_LOADED)
    target_compile_features(ndbridge_headers INTERFACE cxx_std_17)
  endif()
endif()
