// Which operating system, processor and compiler this build is for. Each macro
// is 0 or 1. Every source under platform/ is compiled everywhere, and is empty
// where it does not apply.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_SYSTEM_H_
#define NDBRIDGE_PLATFORM_INTERNAL_SYSTEM_H_

#ifdef _WIN32
#define NDBRIDGE_WINDOWS 1
#define NDBRIDGE_POSIX 0
#else
#define NDBRIDGE_WINDOWS 0
#define NDBRIDGE_POSIX 1
#endif

// Whether Python's long double is this compiler's. MinGW's is not.
#define NDBRIDGE_SHARES_LONG_DOUBLE NDBRIDGE_POSIX

// Whether to use the calls that only Linux has. Tests define this as 0, so as
// to run on Linux the code that macOS gets.
#ifndef NDBRIDGE_LINUX
#ifdef __linux__
#define NDBRIDGE_LINUX 1
#else
#define NDBRIDGE_LINUX 0
#endif
#endif

#if defined(__x86_64__) || defined(_M_X64)
#define NDBRIDGE_X86 1
#else
#define NDBRIDGE_X86 0
#endif

// Whether the compiler has only Microsoft's extensions, and none of GNU's.
// Tests define this as 1, so that Clang reads the code that MSVC gets.
#ifndef NDBRIDGE_MSVC
#if defined(_MSC_VER) && !defined(__clang__)
#define NDBRIDGE_MSVC 1
#else
#define NDBRIDGE_MSVC 0
#endif
#endif

#endif  // NDBRIDGE_PLATFORM_INTERNAL_SYSTEM_H_
