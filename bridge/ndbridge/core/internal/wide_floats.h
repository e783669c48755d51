// The floats that are wider than float64. They are read and written in integer
// arithmetic, so each has the same values on every platform, whatever its own
// `long double` is. Pointers may be misaligned. Any thread.

#ifndef NDBRIDGE_CORE_INTERNAL_WIDE_FLOATS_H_
#define NDBRIDGE_CORE_INTERNAL_WIDE_FLOATS_H_

#include <bit>
#include <cstdint>
#include <cstring>

#include "absl/numeric/int128.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1::internal {

static_assert(std::endian::native == std::endian::little);

inline constexpr absl::uint128 kTopDigit = absl::MakeUint128(1ULL << 63, 0);
inline constexpr absl::uint128 kQuietDigit = absl::MakeUint128(1ULL << 62, 0);

// A value of any float or integer type, exactly.
struct WideValue {
  // The value is `digits` times 2 to the power `lowest`.
  NDBRIDGE_INLINE static WideValue Of(bool negative, absl::uint128 digits,
                                      int lowest) {
    if (digits == 0) return {negative, true, 0, 0};
    const uint64_t high = absl::Uint128High64(digits);
    const int zeros = high != 0
                          ? std::countl_zero(high)
                          : 64 + std::countl_zero(absl::Uint128Low64(digits));
    return {negative, true, lowest + 127 - zeros, digits << zeros};
  }

  bool is_nan() const { return !finite && digits != kTopDigit; }

  friend bool operator==(const WideValue&, const WideValue&) = default;

  bool negative;
  bool finite;
  int exponent;  // Of the top digit.
  // The top one is set, unless the value is zero. In a NaN, its payload
  // follows.
  absl::uint128 digits;
};

// After kToOdd, rounding again to a narrower type is still correct.
enum class DigitRounding : uint8_t { kToEven, kToOdd, kToZero };

// Rounds off the lowest `count` digits, of which there is at least one.
NDBRIDGE_INLINE absl::uint128 DropDigits(absl::uint128 digits, int count,
                                         DigitRounding how) {
  const absl::uint128 kept = count < 128 ? digits >> count : 0;
  const absl::uint128 rest =
      count <= 128 ? digits << (128 - count) : absl::uint128(digits != 0);
  if (how == DigitRounding::kToZero) return kept;
  if (how == DigitRounding::kToOdd) return kept | (rest != 0 ? 1 : 0);
  return kept + ((rest | (kept & 1)) > kTopDigit ? 1 : 0);
}

// The encoding of float64, float80 or binary128.
template <DType kDType>
struct BinaryFloat {
  static constexpr int kBytes = Info(kDType).itemsize();
  static constexpr bool kX87 = kDType == DType::kFloat80;
  static constexpr int kDigits = kBytes == 8 ? 53 : kX87 ? 64 : 113;
  // Only x87 stores the top digit.
  static constexpr int kStored = kX87 ? kDigits : kDigits - 1;
  static constexpr int kInfinite = kBytes == 8 ? 0x7FF : 0x7FFF;
  static constexpr int kBias = kInfinite / 2;

  NDBRIDGE_INLINE static WideValue Load(const void* element) {
    uint64_t words[2] = {};
    std::memcpy(words, element, kBytes);
    const absl::uint128 bits = absl::MakeUint128(words[1], words[0]);
    const auto head = static_cast<int>(bits >> kStored & (2 * kInfinite + 1));
    const bool negative = head > kInfinite;
    const int field = head & kInfinite;
    absl::uint128 digits = bits << (128 - kStored) >> (kDigits - kStored);
    if (field == 0) [[unlikely]]
      return WideValue::Of(negative, digits, 1 - kBias - 127);
    // As the processor does, take what lacks its top digit for a NaN.
    if (kX87 && digits < kTopDigit) [[unlikely]]
      return {true, false, 0, kTopDigit | kQuietDigit};
    digits |= kTopDigit;
    return {negative, field != kInfinite, field - kBias, digits};
  }

  // Writes all the bytes, with zeros for padding.
  NDBRIDGE_INLINE static void Store(
      const WideValue& value, void* element,
      DigitRounding how = DigitRounding::kToEven) {
    constexpr int kSpare = 128 - kDigits;
    const absl::uint128 top = kTopDigit >> kSpare;
    int field = value.exponent + kBias;
    absl::uint128 kept = 0;
    if (!value.finite) [[unlikely]] {
      field = kInfinite;
      kept = (value.digits | (value.is_nan() ? kQuietDigit : 0)) >> kSpare;
    } else if (field < 1 || value.digits == 0) [[unlikely]] {
      if (field < 1) kept = DropDigits(value.digits, kSpare + 1 - field, how);
      field = kept >= top ? 1 : 0;
    } else {
      kept = DropDigits(value.digits, kSpare, how);
      if ((kept >> kDigits) != 0) [[unlikely]] {
        kept = top;
        ++field;
      }
      if (field >= kInfinite) [[unlikely]] {
        const bool overflows = how == DigitRounding::kToEven;
        field = overflows ? kInfinite : kInfinite - 1;
        kept = overflows ? top : top + (top - 1);
      }
    }
    const absl::uint128 head = field + (value.negative ? kInfinite + 1 : 0);
    const absl::uint128 bits = head << kStored | (kX87 ? kept : kept & ~top);
    const uint64_t words[] = {absl::Uint128Low64(bits),
                              absl::Uint128High64(bits)};
    std::memcpy(element, words, kBytes);
  }
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_WIDE_FLOATS_H_
