// Compiles the source that HWY_TARGET_INCLUDE names once for each of ndbridge's
// targets. Include it before any -inl.h header.
//
// Only Highway's headers are used. Its library calibrates a timer when it is
// loaded, which would make `import ndbridge` four times slower, so the choice
// of target does without it.

#ifndef NDBRIDGE_CONVERT_INTERNAL_SIMD_EACH_TARGET_H_
#define NDBRIDGE_CONVERT_INTERNAL_SIMD_EACH_TARGET_H_

#include "ndbridge/platform/internal/system.h"

// A build for tests may name fewer, to compile sooner.
#ifndef NDBRIDGE_X86_TARGETS
#define NDBRIDGE_X86_TARGETS (HWY_SSE4 | HWY_AVX2 | HWY_AVX3)
#endif
// Everything but those, the baseline and NEON. Highway's vectors for
// SVE have no size, so they cannot lie in the arrays that the loops use.
#define HWY_DISABLED_TARGETS                                               \
  (((((1LL << 15) - 1) | HWY_SSSE3) & ~(NDBRIDGE_X86_TARGETS)) | HWY_SVE | \
   HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#if NDBRIDGE_X86
#define HWY_COMPILE_ALL_ATTAINABLE
#else
#define HWY_COMPILE_ONLY_STATIC
#endif

// The address of each target's `table`, indexed by VectorLevel, or null for a
// target that is not compiled. The baseline is what the compiler's flags
// assume.
#define NDBRIDGE_BY_LEVEL(table)                        \
  {&HWY_STATIC_DISPATCH(table), HWY_CHOOSE_SSE4(table), \
   HWY_CHOOSE_AVX2(table), HWY_CHOOSE_AVX3(table)}

#include "hwy/foreach_target.h"

#endif  // NDBRIDGE_CONVERT_INTERNAL_SIMD_EACH_TARGET_H_
