// Changing the unit of times. It is compiled once for each SIMD target.

#if defined(NDBRIDGE_CONVERT_INTERNAL_SIMD_TIMES_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_CONVERT_INTERNAL_SIMD_TIMES_INL_H_
#undef NDBRIDGE_CONVERT_INTERNAL_SIMD_TIMES_INL_H_
#else
#define NDBRIDGE_CONVERT_INTERNAL_SIMD_TIMES_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/convert/internal/simd/vectors-inl.h"
#include "ndbridge/core/internal/descriptions.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

template <bool kDivides, bool kMultiplies>
bool RescaleBy(const char* source, char* destination, size_t count,
               TimeScale scale) {
  const auto limit = static_cast<uint64_t>(scale.limit);
  const uint64_t low_bits = (uint64_t{1} << scale.shift) - 1;
  uint64_t faults = 0;
  for (size_t i = 0; i < count; ++i) {
    int64_t time;
    std::memcpy(&time, source + i * sizeof time, sizeof time);
    const auto bits = static_cast<uint64_t>(time);
    const uint64_t quotient =
        kDivides ? static_cast<uint64_t>(time >> scale.shift) * scale.inverse
                 : bits;
    const uint64_t fault = (kDivides ? bits & low_bits : 0) |
                           (quotient + limit > 2 * limit ? 1 : 0);
    const uint64_t scaled =
        kMultiplies ? quotient * static_cast<uint64_t>(scale.multiplier)
                    : quotient;
    const uint64_t keep = time == kNaT ? ~uint64_t{0} : 0;
    faults |= fault & ~keep;
    const uint64_t result = (bits & keep) | (scaled & ~keep);
    std::memcpy(destination + i * sizeof time, &result, sizeof time);
  }
  return faults == 0;
}

bool Rescale(const char* source, char* destination, size_t count,
             TimeScale scale) {
  const auto loop = scale.divisor == 1      ? RescaleBy<false, true>
                    : scale.multiplier == 1 ? RescaleBy<true, false>
                                            : RescaleBy<true, true>;
  return loop(source, destination, count, scale);
}

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
