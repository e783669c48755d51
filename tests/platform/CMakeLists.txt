add_library(test_system STATIC posix.cc windows.cc)
target_include_directories(test_system PUBLIC "${PROJECT_SOURCE_DIR}" "${NDBRIDGE_INCLUDE_DIR}")
target_link_libraries(test_system PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
