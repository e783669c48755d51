// The processor's instruction sets and caches. Any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_PROCESSOR_H_
#define NDBRIDGE_PLATFORM_INTERNAL_PROCESSOR_H_

#include <cstdint>

#include "ndbridge/platform/internal/compiler.h"

// Whether kernels are compiled for several levels, and chosen at run time.
#if defined(__x86_64__)
#define NDBRIDGE_HAS_VECTOR_LEVELS 1
#else
#define NDBRIDGE_HAS_VECTOR_LEVELS 0
#endif

namespace ndbridge::inline v1::internal {

// The groups of vector instructions for which there are kernels, as Highway
// defines them. Each includes those before it.
enum class VectorLevel : uint8_t { kBaseline, kSse4, kAvx2, kAvx512 };

// The best that this processor has.
VectorLevel SupportedVectorLevel();

// Asks for a cache line, which may lie at any address. The second leaves the
// first-level cache alone.
NDBRIDGE_INLINE void PrefetchLine(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}
NDBRIDGE_INLINE void PrefetchLineForLater(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_PROCESSOR_H_
