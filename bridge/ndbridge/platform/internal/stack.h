// How deep the calling thread's native stack is.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_STACK_H_
#define NDBRIDGE_PLATFORM_INTERNAL_STACK_H_

#include <cstdint>

#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_MSVC
#include <intrin.h>
#endif

namespace ndbridge::inline v1::internal {

// It is the same for two calls that are reached through the same functions. A
// local variable's address need not be, under a sanitizer.
inline uintptr_t StackPosition() {
#if NDBRIDGE_MSVC
  return reinterpret_cast<uintptr_t>(_AddressOfReturnAddress());
#else
  return reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
#endif
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_STACK_H_
