// Compiles the loops for each target, and chooses among the targets.

#include "ndbridge/convert/internal/loops.h"

#include <algorithm>
#include <atomic>
#include <cstddef>

#define HWY_TARGET_INCLUDE "ndbridge/convert/internal/loops.cc"
#include "ndbridge/convert/internal/simd/each_target.h"
// What follows is read once for each target.
#include "ndbridge/convert/internal/simd/casts-inl.h"
#include "ndbridge/convert/internal/simd/floats-inl.h"
#include "ndbridge/convert/internal/simd/moves-inl.h"
#include "ndbridge/convert/internal/simd/packing-inl.h"
#include "ndbridge/convert/internal/simd/quantize-inl.h"
#include "ndbridge/convert/internal/simd/sums-inl.h"
#include "ndbridge/convert/internal/simd/times-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {

constexpr Loops kLoops = WithByteScales(WithCasts({
    .target = HWY_STR(HWY_NAMESPACE),
    .level = HWY_TARGET == HWY_AVX3   ? VectorLevel::kAvx512
             : HWY_TARGET == HWY_AVX2 ? VectorLevel::kAvx2
             : HWY_TARGET == HWY_SSE4 ? VectorLevel::kSse4
                                      : VectorLevel::kBaseline,
    .encode = FindCodec<&Codec::encode>,
    .decode = FindCodec<&Codec::decode>,
    .swap = FindSwap,
    .rescale = Rescale,
    .move = FindMove,
    .add_rows = AddRows,
    .stream = Stream,
    .fence = Fence,
    .pack = Pack,
    .unpack = Unpack,
}));

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE

#if NDBRIDGE_HAS_SVE_LEVEL
// SVE has NEON's table, with the plain loops vectorized again. Their two
// headers are read once more, as if for another of Highway's targets.
namespace ndbridge::inline v1::internal::sve {
namespace neon = HWY_NAMESPACE;
using neon::In, neon::Out, neon::UnpackSixBits;
}  // namespace ndbridge::inline v1::internal::sve

#undef HWY_NAMESPACE
#define HWY_NAMESPACE sve
#undef HWY_ATTR
#define HWY_ATTR NDBRIDGE_SVE_FUNCTION
#undef HWY_BEFORE_NAMESPACE
#define HWY_BEFORE_NAMESPACE() HWY_PUSH_ATTRIBUTES("+sve") static_assert(true)
#undef HWY_AFTER_NAMESPACE
#define HWY_AFTER_NAMESPACE() HWY_POP_ATTRIBUTES static_assert(true)
#undef NDBRIDGE_CONVERT_INTERNAL_SIMD_CASTS_INL_H_
#undef NDBRIDGE_CONVERT_INTERNAL_SIMD_PACKING_INL_H_
#include "ndbridge/convert/internal/simd/casts-inl.h"
#include "ndbridge/convert/internal/simd/packing-inl.h"

namespace ndbridge::inline v1::internal::sve {
constexpr Loops kLoops = [] {
  Loops loops = WithCasts(neon::kLoops);
  loops.target = "N_SVE";
  loops.pack = Pack;
  loops.unpack = Unpack;
  return loops;
}();
}  // namespace ndbridge::inline v1::internal::sve
#endif

namespace ndbridge::inline v1::internal {
namespace {

struct Targets {
  Targets() {
    const VectorLevel best = SupportedVectorLevel();
#if NDBRIDGE_HAS_SVE_LEVEL
    if (best == VectorLevel::kSve) all[count++] = &sve::kLoops;
#endif
    const Loops* const compiled[] = NDBRIDGE_BY_LEVEL(kLoops);
    for (int level = static_cast<int>(std::min(best, VectorLevel::kAvx512));
         level >= 0; --level) {
      const Loops* loops = compiled[level];
      if (loops != nullptr && std::count(all, all + count, loops) == 0)
        all[count++] = loops;
    }
  }

  const Loops* all[4] = {};
  size_t count = 0;
};

constinit std::atomic<const Loops*> active = nullptr;

}  // namespace

absl::Span<const Loops* const> SupportedLoops() {
  static const Targets kTargets;
  return {kTargets.all, kTargets.count};
}

const Loops& ActiveLoops() {
  if (active.load(std::memory_order_relaxed) == nullptr) {
    SetActiveLoops(SupportedLoops()[0]);
  }
  return *active.load(std::memory_order_relaxed);
}

void SetActiveLoops(const Loops* loops) { active = loops; }

}  // namespace ndbridge::inline v1::internal
#endif  // HWY_ONCE
