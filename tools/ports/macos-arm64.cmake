# Zig carries Clang, and the headers and link stubs of macOS's C library.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(tools "${CMAKE_CURRENT_LIST_DIR}/../../build/envs/zig")
cmake_path(NORMAL_PATH tools)
set(CMAKE_C_COMPILER "${tools}/cc")
set(CMAKE_CXX_COMPILER "${tools}/c++")
set(CMAKE_AR "${tools}/ar")
set(CMAKE_RANLIB "${tools}/ranlib")
set(CMAKE_INSTALL_NAME_TOOL /bin/false)  # Nothing is installed.
