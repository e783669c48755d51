// Compiles the kernels for each of Highway's targets, and chooses among them.
//
// Only Highway's headers are used. Its library calibrates a timer when it is
// loaded, which would make `import ndbridge` four times slower, so the choice
// of target does without it.

#include "ndbridge/convert/internal/loops.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>
#include <type_traits>
#include <utility>

#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/platform/internal/processor.h"

// A build for tests may name fewer, to compile sooner.
#ifndef NDBRIDGE_X86_TARGETS
#define NDBRIDGE_X86_TARGETS (HWY_SSE4 | HWY_AVX2 | HWY_AVX3)
#endif
// Everything but those, the baseline and NEON. Highway's vectors for
// SVE have no size, so they cannot lie in the arrays that the kernels use.
#define HWY_DISABLED_TARGETS                                               \
  (((((1LL << 15) - 1) | HWY_SSSE3) & ~(NDBRIDGE_X86_TARGETS)) | HWY_SVE | \
   HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#if NDBRIDGE_X86
#define HWY_COMPILE_ALL_ATTAINABLE
#else
#define HWY_COMPILE_ONLY_STATIC
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ndbridge/convert/internal/loops.cc"
// clang-format off
#include "hwy/foreach_target.h"  // NOLINT(bugprone-suspicious-include)
#include "hwy/highway.h"
// clang-format on
#include "hwy/cache_control.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// An element at any address, which may alias anything.
template <class T>
struct NDBRIDGE_UNALIGNED_ALIAS Cell {
  T value;
};
template <class T>
const Cell<T>* In(const char* data) {
  return reinterpret_cast<const Cell<T>*>(data);
}
template <class T>
Cell<T>* Out(char* data) {
  return reinterpret_cast<Cell<T>*>(data);
}

#include "ndbridge/convert/internal/simd/vectors.inc"

// This uses it.
#include "ndbridge/convert/internal/simd/planes.inc"

// These use those above.
#include "ndbridge/convert/internal/simd/floats.inc"
#include "ndbridge/convert/internal/simd/loops.inc"
#include "ndbridge/convert/internal/simd/moves.inc"
#include "ndbridge/convert/internal/simd/swap.inc"

// And so do these.
#include "ndbridge/convert/internal/simd/blocks.inc"
#include "ndbridge/convert/internal/simd/quantize.inc"

#define NDBRIDGE_TEXT(name) NDBRIDGE_TEXT_EXPANDED(name)
#define NDBRIDGE_TEXT_EXPANDED(name) #name

constexpr Kernels kKernels =
    WithByteScales(WithLoops({.encode = FindEncode,
                              .decode = FindDecode,
                              .swap = FindSwap,
                              .move = FindMove,
                              .stream = Stream,
                              .fence = Fence},
                             NDBRIDGE_TEXT(HWY_NAMESPACE)));

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE

#if NDBRIDGE_HAS_SVE_LEVEL
// NEON's kernels, with the plain loops vectorized again for SVE.
#undef HWY_ATTR
#define HWY_ATTR NDBRIDGE_SVE_FUNCTION
HWY_PUSH_ATTRIBUTES("+sve")
namespace ndbridge::inline v1::internal::sve {
namespace {

using HWY_NAMESPACE::In, HWY_NAMESPACE::Out, HWY_NAMESPACE::UnpackSixBits;

#include "ndbridge/convert/internal/simd/loops.inc"

constexpr Kernels kKernels = WithLoops(HWY_NAMESPACE::kKernels, "N_SVE");

}  // namespace
}  // namespace ndbridge::inline v1::internal::sve
HWY_POP_ATTRIBUTES
#endif

namespace ndbridge::inline v1::internal {
namespace {

struct Targets {
  Targets() {
    [[maybe_unused]] const VectorLevel level = SupportedVectorLevel();
#if HWY_TARGETS & HWY_AVX3
    if (level >= VectorLevel::kAvx512) Add(&N_AVX3::kKernels);
#endif
#if HWY_TARGETS & HWY_AVX2
    if (level >= VectorLevel::kAvx2) Add(&N_AVX2::kKernels);
#endif
#if HWY_TARGETS & HWY_SSE4
    if (level >= VectorLevel::kSse4) Add(&N_SSE4::kKernels);
#endif
#if NDBRIDGE_HAS_SVE_LEVEL
    if (level == VectorLevel::kSve) Add(&sve::kKernels);
#endif
    Add(&HWY_NAMESPACE::kKernels);  // What the compiler's flags assume.
  }

  void Add(const Kernels* kernels) {
    if (std::find(all, all + count, kernels) == all + count)
      all[count++] = kernels;
  }

  const Kernels* all[4] = {};
  size_t count = 0;
};

constinit std::atomic<const Kernels*> active = nullptr;

}  // namespace

absl::Span<const Kernels* const> SupportedKernels() {
  static const Targets kTargets;
  return {kTargets.all, kTargets.count};
}

const Kernels& ActiveKernels() {
  if (active.load(std::memory_order_relaxed) == nullptr) {
    SetActiveKernels(SupportedKernels()[0]);
  }
  return *active.load(std::memory_order_relaxed);
}

const BlockKernels& ActiveBlockKernels() {
  [[maybe_unused]] const Kernels* target = &ActiveKernels();
#if HWY_TARGETS & HWY_AVX3
  if (target == &N_AVX3::kKernels) return N_AVX3::kBlockKernels;
#endif
#if HWY_TARGETS & HWY_AVX2
  if (target == &N_AVX2::kKernels) return N_AVX2::kBlockKernels;
#endif
#if HWY_TARGETS & HWY_SSE4
  if (target == &N_SSE4::kKernels) return N_SSE4::kBlockKernels;
#endif
  return HWY_NAMESPACE::kBlockKernels;
}

void SetActiveKernels(const Kernels* kernels) { active = kernels; }

}  // namespace ndbridge::inline v1::internal
#endif  // HWY_ONCE
