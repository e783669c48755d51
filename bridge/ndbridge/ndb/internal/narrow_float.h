// The class behind the types of floats.h. It rounds with integers alone, so
// that no compiler flag and no mode of the processor can change a result.

#ifndef NDBRIDGE_NDB_INTERNAL_NARROW_FLOAT_H_
#define NDBRIDGE_NDB_INTERNAL_NARROW_FLOAT_H_

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "ndbridge/ndb/internal/base.h"
#include "ndbridge/ndb/layout.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// What follows the largest finite code.
enum Specials : uint8_t { kIeee, kNanOnly, kNanAtMinusZero };

template <class To, class From>
To SameBits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

// `kLargest` is the code of the largest finite value.
template <int32_t kDType, int kMantissa, int kBias, uint32_t kLargest,
          Specials kSpecials>
class NarrowFloat {
  template <class T>
  static constexpr bool kIsTwin =
      kDTypeOf<T> == kDType && !std::is_same_v<T, NarrowFloat>;

 public:
  using Bits = std::conditional_t<(kLargest > 0xFF), uint16_t, uint8_t>;
  static constexpr int32_t kNdbDType = kDType;  // For kDTypeOf.

  NarrowFloat() = default;

  // From a number, or from an element of any other real dtype.
  template <class T, std::enable_if_t<std::is_arithmetic_v<T> ||
                                          kDTypeOf<T> != NDB_ANY_DTYPE,
                                      int> = 0>
  NarrowFloat(const T& value) {  // NOLINT(google-explicit-constructor)
    if constexpr (kIsTwin<T>) {
      bits_ = SameBits<Bits>(value);
    } else if constexpr (sizeof(T) < sizeof(float) ||
                         kDTypeOf<T> == NDB_FLOAT32) {
      bits_ = Round<23, 127>(SameBits<uint32_t>(static_cast<float>(value)));
    } else {
      bits_ = Round<52, 1023>(SameBits<uint64_t>(static_cast<double>(value)));
    }
  }

  operator float() const {  // NOLINT(google-explicit-constructor)
    constexpr int kShift = 23 - kMantissa;
    if constexpr (kBias == 127) {
      return SameBits<float>(uint32_t{bits_} << kShift);
    } else {
      constexpr uint32_t kInfinity = 0x7F800000;
      const uint32_t code = bits_;
      const uint32_t magnitude = code & (kSign - 1);
      const auto step =
          SameBits<float>(uint32_t{128 - kBias - kMantissa} << 23);
      const auto subnormal = SameBits<uint32_t>(
          static_cast<float>(static_cast<int32_t>(magnitude)) * step);
      uint32_t wide =
          Select(magnitude < 1U << kMantissa, subnormal,
                 (magnitude << kShift) + (uint32_t{127 - kBias} << 23));
      wide =
          Select(magnitude > kLargest, kInfinity | magnitude << kShift, wide);
      if constexpr (kSpecials == kNanAtMinusZero)
        wide = Select(code == kSign, kInfinity | 1U << 22, wide);
      return SameBits<float>(wide | (code & kSign) << (32 - 8 * sizeof(Bits)));
    }
  }

  template <class T>
  T as() const {
    static_assert(kDTypeOf<T> == kDType, "that type has another dtype");
    return SameBits<T>(bits_);
  }

  constexpr Bits bits() const { return bits_; }
  static constexpr NarrowFloat FromBits(Bits bits) { return {Unset(), bits}; }

  template <class T>
  NarrowFloat& operator+=(T other) {
    return *this = *this + other;
  }
  template <class T>
  NarrowFloat& operator-=(T other) {
    return *this = *this - other;
  }
  template <class T>
  NarrowFloat& operator*=(T other) {
    return *this = *this * other;
  }
  template <class T>
  NarrowFloat& operator/=(T other) {
    return *this = *this / other;
  }

 private:
  constexpr NarrowFloat(Unset /*tag*/, Bits bits) : bits_(bits) {}

  static constexpr uint32_t kSign = 1U << (8 * sizeof(Bits) - 1);

  // A branch would keep the caller's loop from being vectorized.
  template <class Word>
  static Word Select(bool condition, Word yes, Word no) {
    return no ^ ((yes ^ no) & (Word{0} - Word{condition}));
  }

  // Rounds the bits of a float or a double, which has this mantissa and bias.
  template <int kWideMantissa, int kWideBias, class Word>
  static Bits Round(Word wide) {
    constexpr Word kOne = 1;
    constexpr Word kUnit = kOne << kWideMantissa;
    constexpr Word kInfinity = Word{2 * kWideBias + 1} * kUnit;
    constexpr Word kLeast = kWideBias - kBias + 1;  // Our least exponent.
    const Word magnitude = wide << 1 >> 1;
    Word number = magnitude - (kLeast - 1) * kUnit;
    Word shift = kWideMantissa - kMantissa;
    if constexpr (kLeast > 1) {
      const Word exponent = magnitude >> kWideMantissa;
      const bool subnormal = exponent < kLeast;
      number = Select(subnormal, kUnit | (magnitude & (kUnit - 1)), number);
      shift += Select(subnormal, kLeast - exponent, Word{0});
      // That many already leave nothing.
      shift = Select(shift > kWideMantissa + 2, Word{kWideMantissa + 2}, shift);
    }
    Word code =
        (number + (kOne << (shift - 1)) - 1 + (number >> shift & 1)) >> shift;
    code = Select(code > kLargest, Word{kLargest + 1}, code);
    Word sign = wide >> (8 * (sizeof(Word) - sizeof(Bits))) & kSign;
    if constexpr (kSpecials == kIeee)
      code |= Select(magnitude > kInfinity, kOne << (kMantissa - 1), Word{0});
    if constexpr (kSpecials == kNanAtMinusZero)
      sign = Select(code == 0, Word{0}, sign);
    return static_cast<Bits>(code | sign);
  }

  Bits bits_;
};

template <class T>
inline constexpr bool kIsNarrow = false;
template <int32_t kDType, int kMantissa, int kBias, uint32_t kLargest,
          Specials kSpecials>
inline constexpr bool
    kIsNarrow<NarrowFloat<kDType, kMantissa, kBias, kLargest, kSpecials>> =
        true;

}  // namespace internal

NDBRIDGE_END_NAMESPACE

// NOLINTBEGIN(readability-identifier-naming, bugprone-std-namespace-*)
template <int32_t kDType, int kMantissa, int kBias, uint32_t kLargest,
          ndb::internal::Specials kSpecials>
class std::numeric_limits<
    ndb::internal::NarrowFloat<kDType, kMantissa, kBias, kLargest, kSpecials>> {
  using T =
      ndb::internal::NarrowFloat<kDType, kMantissa, kBias, kLargest, kSpecials>;
  static constexpr T Code(uint32_t code) {
    return T::FromBits(static_cast<typename T::Bits>(code));
  }

 public:
  static constexpr bool is_specialized = true;
  static constexpr bool is_signed = true;
  static constexpr bool is_integer = false;
  static constexpr bool is_exact = false;
  static constexpr bool has_infinity = kSpecials == ndb::internal::kIeee;
  static constexpr bool has_quiet_NaN = true;
  static constexpr int radix = 2;
  static constexpr int digits = kMantissa + 1;
  static constexpr int min_exponent = 2 - kBias;
  static constexpr int max_exponent = int{kLargest >> kMantissa} - kBias + 1;

  static constexpr T(min)() { return Code(1U << kMantissa); }
  static constexpr T(max)() { return Code(kLargest); }
  static constexpr T lowest() {
    return Code(kLargest | 1U << (8 * sizeof(T) - 1));
  }
  static constexpr T denorm_min() { return Code(1); }
  static constexpr T epsilon() {
    return Code(kBias > kMantissa
                    ? static_cast<uint32_t>(kBias - kMantissa) << kMantissa
                    : 1U << (kBias - 1) % 32);
  }
  static constexpr T infinity() {
    return Code(has_infinity ? kLargest + 1 : 0);
  }
  static constexpr T quiet_NaN() {
    return Code((kLargest + 1) | (has_infinity ? 1U << (kMantissa - 1) : 0));
  }
};
// NOLINTEND(readability-identifier-naming, bugprone-std-namespace-*)

#endif  // NDBRIDGE_NDB_INTERNAL_NARROW_FLOAT_H_
