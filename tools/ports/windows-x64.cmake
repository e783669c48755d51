# conda-forge's MinGW, which unlike Debian's uses the same C runtime as Python.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(tools "${CMAKE_CURRENT_LIST_DIR}/../../build/envs/mingw/bin/x86_64-w64-mingw32")
cmake_path(NORMAL_PATH tools)
set(CMAKE_C_COMPILER "${tools}-gcc")
set(CMAKE_CXX_COMPILER "${tools}-g++")
set(CMAKE_CROSSCOMPILING_EMULATOR wine)
set(CMAKE_CXX_FLAGS_INIT -Wno-cpp)  # Debian's Abseil includes <ciso646>.
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT -static)
endforeach()
