// Puts floats together from byte planes. A plane is a vector with the same byte
// of many floats, so a table of 16 bytes can look it up, and one instruction
// then serves four vectors of floats.

#if defined(NDBRIDGE_CONVERT_INTERNAL_SIMD_PLANES_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_CONVERT_INTERNAL_SIMD_PLANES_INL_H_
#undef NDBRIDGE_CONVERT_INTERNAL_SIMD_PLANES_INL_H_
#else
#define NDBRIDGE_CONVERT_INTERNAL_SIMD_PLANES_INL_H_
#endif

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/convert/internal/simd/vectors-inl.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/platform/internal/compiler.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

// The values that are read at once. Their codes fill at most a vector.
constexpr size_t kGroupVectors = std::min<size_t>(4, 32 / kFloatLanes);
constexpr size_t kGroupValues = kGroupVectors * kFloatLanes;
using Group = hn::Vec<DF32>[kGroupVectors];

// AVX-512 has better ways.
#undef NDBRIDGE_USES_PLANES
#define NDBRIDGE_USES_PLANES (HWY_TARGET != HWY_SCALAR && HWY_MAX_BYTES <= 32)

// The floats that AVX2 widens faster through planes than through float16.
constexpr bool WidensByPlanes(DType dtype) {
  return HWY_TARGET == HWY_AVX2 &&
         (dtype == DType::kFloat8E4M3Fn || dtype == DType::kFloat6E2M3Fn ||
          dtype == DType::kFloat6E3M2Fn);
}

#if NDBRIDGE_USES_PLANES

using DU8 = hn::ScalableTag<uint8_t>;
using BytePlane = hn::Vec<DU8>;

// Loads codes in the order that JoinPlanes needs to give their floats in order.
// With `kEvenAndOdd`, which is for AVX2, each pair of vectors instead has its
// even values in the first, and its odd ones in the second.
template <bool kEvenAndOdd>
HWY_INLINE BytePlane GetForPlanes(const char* codes) {
  const DU8 d;
  if constexpr (kFloatLanes != 8) return Get(d, codes);
  static constexpr int32_t kWords[][8] = {{0, 2, 4, 6, 1, 3, 5, 7},
                                          {0, 1, 4, 5, 2, 3, 6, 7}};
  alignas(16) static constexpr uint8_t kEvenFirst[] = {
      0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
  const BytePlane moved = hn::BitCast(
      d, hn::TableLookupLanes(
             Get(DU32(), codes),
             hn::SetTableIndices(DU32(), kWords[kEvenAndOdd ? 1 : 0])));
  if constexpr (!kEvenAndOdd) return moved;
  return hn::TableLookupBytes(moved, hn::LoadDup128(d, kEvenFirst));
}

// `a` has the lowest bytes.
HWY_INLINE void JoinPlanes(BytePlane a, BytePlane b, BytePlane c, BytePlane e,
                           Group& group) {
  const DU8 d;
  const auto join = [&](size_t k, BytePlane low,
                        BytePlane high) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
    const DU16 words;
    const auto x = hn::BitCast(words, low);
    const auto y = hn::BitCast(words, high);
    group[k] = hn::BitCast(DF32(), hn::InterleaveLower(words, x, y));
    group[k + 1] = hn::BitCast(DF32(), hn::InterleaveUpper(words, x, y));
  };
  join(0, hn::InterleaveLower(d, a, b), hn::InterleaveLower(d, c, e));
  join(2, hn::InterleaveUpper(d, a, b), hn::InterleaveUpper(d, c, e));
}

HWY_INLINE BytePlane LookUp(const uint8_t (&table)[16], BytePlane indices) {
  return hn::TableLookupBytesOr0(hn::LoadDup128(DU8(), table), indices);
}

// A small float fills only the top two bytes of a float32. For a normal number,
// the code's low bits give the lower of them, and its high bits the upper.
struct alignas(16) SmallFloatTables {
  constexpr explicit SmallFloatTables(FloatFormat format) {
    const int sign = 1 << (format.bits - 1);
    const auto as_normal = [&](int code) {
      return ((code & sign) != 0 ? 0x8000 : 0) + ((127 - format.bias) << 7) +
             ((code & (sign - 1)) << (7 - format.mantissa_bits));
    };
    const auto fix = [&](int code, uint32_t bits) {
      const uint32_t wrong = bits >> 16 ^ as_normal(code);
      lower_fix[(code + 1) % sign] = wrong & 0xFF;
      upper_fix[(code + 1) % sign] = wrong >> 8;
    };
    for (int i = 0; i < 16; ++i) {
      lower[i] = as_normal(i) & 0xFF;
      upper[i] = as_normal(i << (format.mantissa_bits + 1)) >> 8;
    }
    const auto steps =
        static_cast<float>(1 << (format.bias - 1 + format.mantissa_bits));
    for (int code = 0; code < 1 << format.mantissa_bits; ++code)
      fix(code, std::bit_cast<uint32_t>(static_cast<float>(code) / steps));
    if (format.specials == Specials::kNanOnly) fix(sign - 1, 0x7FF00000);
  }

  uint8_t lower[16] = {};
  uint8_t upper[16] = {};
  // The bits to flip for NaN and the subnormals, by the magnitude plus one.
  uint8_t lower_fix[16] = {};
  uint8_t upper_fix[16] = {};
};

template <DType kFrom>
HWY_INLINE void WidenPlanes(BytePlane codes, Group& group) {
  constexpr FloatFormat kF = FormatOf(kFrom);
  static constexpr SmallFloatTables kTables(kF);
  const DU8 d;
  const BytePlane low = hn::And(codes, hn::Set(d, 15));
  const BytePlane high = hn::And(
      hn::BitCast(
          d, hn::ShiftRight<kF.mantissa_bits + 1>(hn::BitCast(DU16(), codes))),
      hn::Set(d, 15));
  // AVX2 reads the low four bits of an index, or gives 0 if its top bit is set.
  const BytePlane rare = hn::Add(hn::And(hn::Add(codes, hn::Set(d, 1)),
                                         hn::Set(d, (1 << (kF.bits - 1)) - 1)),
                                 hn::Set(d, 0x70));
  JoinPlanes(
      hn::Zero(d), hn::Zero(d),
      hn::Xor(LookUp(kTables.lower, low), LookUp(kTables.lower_fix, rare)),
      hn::Xor(LookUp(kTables.upper, high), LookUp(kTables.upper_fix, rare)),
      group);
}

template <DType kFrom>
bool DecodeByPlanes(const char* source, char* destination, size_t count,
                    const StepParameters& parameters) {
  return ForEachGroup<kGroupValues, 1, 4>(
      source, destination, count,
      [](const char* in, char* out) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
        Group group;
        WidenPlanes<kFrom>(GetForPlanes<false>(in), group);
        NDBRIDGE_UNROLL(4)
        for (size_t k = 0; k < kGroupVectors; ++k)
          Put(group[k], DF32(), out + 4 * k * kFloatLanes);
      },
      parameters.may_stream);
}

#endif  // NDBRIDGE_USES_PLANES

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
