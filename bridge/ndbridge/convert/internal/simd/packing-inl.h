// Sub-byte elements, between one a byte and packed, as plain loops.

#if defined(NDBRIDGE_CONVERT_INTERNAL_SIMD_PACKING_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_CONVERT_INTERNAL_SIMD_PACKING_INL_H_
#undef NDBRIDGE_CONVERT_INTERNAL_SIMD_PACKING_INL_H_
#else
#define NDBRIDGE_CONVERT_INTERNAL_SIMD_PACKING_INL_H_
#endif

#include <cstdint>
#include <numeric>

#include "ndbridge/convert/internal/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

// The fewest elements that fill whole bytes, and those bytes.
template <int kBits>
constexpr int kGroup = 8 / std::gcd(kBits, 8);
template <int kBits>
constexpr int kGroupBytes = kGroup<kBits> * kBits / 8;

template <int kBits>
void PackBits(const uint8_t* HWY_RESTRICT padded, uint8_t* HWY_RESTRICT packed,
              int64_t first, int64_t count) {
  constexpr uint32_t kMask = (1 << kBits) - 1;
  const auto pack_one = [&](int64_t i) HWY_ATTR {
    const int64_t bit = (first + i) * kBits;
    const uint32_t value = (padded[i] & kMask) << bit % 8;
    packed[bit / 8] = (bit % 8 == 0 ? 0 : packed[bit / 8]) | value;
    if (bit % 8 + kBits > 8) packed[bit / 8 + 1] = value >> 8;
  };
  int64_t i = 0;
  for (; i < count && (first + i) % kGroup<kBits> != 0; ++i) pack_one(i);
  const int64_t groups = (count - i) / kGroup<kBits>;
  uint8_t* HWY_RESTRICT out = packed + (first + i) * kBits / 8;
  for (int64_t g = 0; g < groups; ++g) {
    uint32_t word = 0;
    for (int k = 0; k < kGroup<kBits>; ++k) {
      word |= (padded[i + g * kGroup<kBits> + k] & kMask) << (k * kBits);
    }
    for (int k = 0; k < kGroupBytes<kBits>; ++k) {
      out[g * kGroupBytes<kBits> + k] = word >> (8 * k);
    }
  }
  for (i += groups * kGroup<kBits>; i < count; ++i) pack_one(i);
}

template <int kBits>
void UnpackBits(const uint8_t* HWY_RESTRICT packed,
                uint8_t* HWY_RESTRICT padded, int64_t first, int64_t count) {
  constexpr uint32_t kMask = (1 << kBits) - 1;
  const auto unpack_one = [&](int64_t i) HWY_ATTR {
    const int64_t bit = (first + i) * kBits;
    uint32_t word = packed[bit / 8];
    if (bit % 8 + kBits > 8) word |= packed[bit / 8 + 1] << 8;
    padded[i] = word >> bit % 8 & kMask;
  };
  int64_t i = 0;
  for (; i < count && (first + i) % kGroup<kBits> != 0; ++i) unpack_one(i);
  const int64_t groups = (count - i) / kGroup<kBits>;
  const uint8_t* HWY_RESTRICT in = packed + (first + i) * kBits / 8;
  int64_t g = kBits == 6 ? UnpackSixBits(in, groups, padded + i) : 0;
  for (; g < groups; ++g) {
    uint32_t word = 0;
    for (int k = 0; k < kGroupBytes<kBits>; ++k) {
      word |= in[g * kGroupBytes<kBits> + k] << (8 * k);
    }
    for (int k = 0; k < kGroup<kBits>; ++k) {
      padded[i + g * kGroup<kBits> + k] = word >> (k * kBits) & kMask;
    }
  }
  for (i += groups * kGroup<kBits>; i < count; ++i) unpack_one(i);
}

void Pack(int bits, const char* padded, char* packed, int64_t first,
          int64_t count) {
  (bits == 1   ? PackBits<1>
   : bits == 2 ? PackBits<2>
   : bits == 4 ? PackBits<4>
               : PackBits<6>)(reinterpret_cast<const uint8_t*>(padded),
                              reinterpret_cast<uint8_t*>(packed), first, count);
}

void Unpack(int bits, const char* packed, char* padded, int64_t first,
            int64_t count) {
  (bits == 1   ? UnpackBits<1>
   : bits == 2 ? UnpackBits<2>
   : bits == 3 ? UnpackBits<3>
   : bits == 4 ? UnpackBits<4>
               : UnpackBits<6>)(reinterpret_cast<const uint8_t*>(packed),
                                reinterpret_cast<uint8_t*>(padded), first,
                                count);
}

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
