// What the files that define the driver's entry points share.

#ifndef TESTS_GPU_DOUBLE_ENTRIES_H_
#define TESTS_GPU_DOUBLE_ENTRIES_H_

#include <cudaTypedefs.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <type_traits>
#include <utility>

#include "tests/gpu/double/capture.h"
#include "tests/gpu/double/double.h"

namespace cuda_double {

struct Context {
  int device;
  std::atomic<bool> active = false;
  std::atomic<bool> failed = false;  // For good, as after a kernel's fault.
  Stream* green_default = nullptr;   // A green context has its own.
};

// Null if this thread has none.
Context* Current();
bool IsSet(const char* variable);

inline Stream* On(CUstream handle) {
  const Context* context = Current();
  if (context == nullptr) return FindStream(handle, 0);
  return context->green_default != nullptr &&
                 (handle == nullptr || handle == CU_STREAM_LEGACY)
             ? context->green_default
             : FindStream(handle, context->device);
}
inline Event& Of(CUevent handle) { return *reinterpret_cast<Event*>(handle); }
inline char* At(CUdeviceptr address) {
  return reinterpret_cast<char*>(address);
}

enum Needs {
  kNothing,
  kInit,
  kContext,
  kHandles,  // Its stream or event gives the context, unless that is a default.
};

// The checks that every call makes. `device` is that of its handles, or -1.
CUresult Admit(const char* name, Needs needs, int device, bool default_stream);

// The calls of the runtime's functions are not those of the code under test.
extern thread_local bool in_runtime;

using Table = std::map<std::pair<std::string, int>, void*>;
void AddGraphEntries(Table& table);
void AddMemoryEntries(Table& table);
void* FindEntry(const char* name, int version);

// `Body` as a C function.
template <Needs kNeeds, class Name, class Body, class... Arguments>
void* Entry(Name, Body, CUresult (*)(Arguments...)) {
  return reinterpret_cast<void*>(+[](Arguments... arguments) -> CUresult {
    int device = -1;
    bool default_stream = false;
    [[maybe_unused]] const auto look = [&]<class T>(T argument) {
      if constexpr (kNeeds == kHandles && std::is_same_v<T, CUstream>) {
        default_stream = reinterpret_cast<uintptr_t>(argument) <= 2;
        if (!default_stream) device = On(argument)->device;
      } else if constexpr (kNeeds == kHandles && std::is_same_v<T, CUevent>) {
        device = Of(argument).device;
      }
    };
    (look(arguments), ...);
    if (const CUresult error = Admit(Name()(), kNeeds, device, default_stream))
      return error;
    if constexpr (std::is_void_v<decltype(Body()(arguments...))>) {
      Body()(arguments...);
      return CUDA_SUCCESS;
    } else {
      return Body()(arguments...);
    }
  });
}

#define ENTRY(name, version, needs, ...)       \
  table[{"cu" #name, version}] = Entry<needs>( \
      [] { return #name; }, __VA_ARGS__, PFN_cu##name##_v##version{})

// For a function that the oldest headers lack. `parameters` is in parentheses.
#define NEWER_ENTRY(name, version, needs, parameters, ...) \
  table[{"cu" #name, version}] =                           \
      Entry<needs>([] { return #name; }, __VA_ARGS__,      \
                   std::add_pointer_t<CUresult parameters>{})

#define RETURN_IF_FAILED(...) \
  if (const CUresult error = (__VA_ARGS__)) return error

}  // namespace cuda_double

#endif  // TESTS_GPU_DOUBLE_ENTRIES_H_
