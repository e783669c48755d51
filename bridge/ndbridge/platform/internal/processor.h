// The processor's instruction sets and caches. Any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_PROCESSOR_H_
#define NDBRIDGE_PLATFORM_INTERNAL_PROCESSOR_H_

#include <cstdint>

#include "ndbridge/platform/internal/compiler.h"

#if NDBRIDGE_MSVC && NDBRIDGE_X86
#include <xmmintrin.h>
#endif

// Whether there are loops for SVE beside those for NEON. A build whose flags
// assume SVE needs no second set. Older Clangs cannot switch it on for a part
// of a file.
#if NDBRIDGE_LINUX && defined(__aarch64__) && !defined(__ARM_FEATURE_SVE) && \
    (!defined(__clang__) || __clang_major__ >= 16)
#define NDBRIDGE_HAS_SVE_LEVEL 1
#define NDBRIDGE_SVE_FUNCTION __attribute__((target("+sve")))
#else
#define NDBRIDGE_HAS_SVE_LEVEL 0
#endif

namespace ndbridge::inline v1::internal {

// The groups of vector instructions for which there are loops, as Highway
// defines them. The baseline of ARM has NEON. Each of x86's groups includes
// those before it.
enum class VectorLevel : uint8_t { kBaseline, kSse4, kAvx2, kAvx512, kSve };

// The best that this processor has.
VectorLevel SupportedVectorLevel();

// Whether it is one of AMD's, whose caches want other tuning than Intel's.
bool IsAmd();

// For each turn of a loop that waits for another core.
#if NDBRIDGE_MSVC && NDBRIDGE_X86
inline void RelaxCore() { _mm_pause(); }
#elif NDBRIDGE_X86
inline void RelaxCore() { __builtin_ia32_pause(); }
#elif defined(__aarch64__) && !NDBRIDGE_MSVC
inline void RelaxCore() { asm volatile("isb"); }  // `yield` takes no time.
#else
inline void RelaxCore() {}
#endif

inline constexpr int64_t kCacheLine = 64;

// The bytes from `data` to the start of a cache line, which may be none.
NDBRIDGE_INLINE int64_t ToNextLine(const void* data) {
  return static_cast<int64_t>((0 - reinterpret_cast<uintptr_t>(data)) %
                              kCacheLine);
}

// `bytes`, rounded up to whole cache lines.
constexpr int64_t InWholeLines(int64_t bytes) {
  return (bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
}

// Asks for a cache line, which may lie at any address. The second leaves the
// first-level cache alone.
#if !NDBRIDGE_MSVC
NDBRIDGE_INLINE void PrefetchLine(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}
NDBRIDGE_INLINE void PrefetchLineForLater(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}
#elif NDBRIDGE_X86
NDBRIDGE_INLINE void PrefetchLine(uintptr_t address) {
  _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T0);
}
NDBRIDGE_INLINE void PrefetchLineForLater(uintptr_t address) {
  _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T1);
}
#else
inline void PrefetchLine(uintptr_t /*address*/) {}
inline void PrefetchLineForLater(uintptr_t /*address*/) {}
#endif

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_PROCESSOR_H_
