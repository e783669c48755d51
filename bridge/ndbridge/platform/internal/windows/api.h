// Windows's header, without the macros that break C++. Only sources in this
// folder include it.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_WINDOWS_API_H_
#define NDBRIDGE_PLATFORM_INTERNAL_WINDOWS_API_H_

#ifndef NOMINMAX
#define NOMINMAX
#endif
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>

namespace ndbridge::inline v1::internal {

// A function of a library that every process has loaded, or null. It is for
// those that some toolchains' headers lack.
template <class Function>
Function* SystemFunction(const wchar_t* library, const char* name) {
  return reinterpret_cast<Function*>(
      reinterpret_cast<void*>(GetProcAddress(GetModuleHandleW(library), name)));
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_WINDOWS_API_H_
