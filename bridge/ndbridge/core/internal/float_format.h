// The encodings of the floats that are narrower than float32, which floats are
// wider than float64, and the parts of the complex types.

#ifndef NDBRIDGE_CORE_INTERNAL_FLOAT_FORMAT_H_
#define NDBRIDGE_CORE_INTERNAL_FLOAT_FORMAT_H_

#include <cmath>

#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

// All zeros for a type that is no such float.
constexpr FloatFormat FormatOf(DType dtype) { return DetailsOf(dtype).format; }

constexpr bool IsNarrowFloat(DType dtype) { return FormatOf(dtype).bits != 0; }

// The value of one code. The SIMD loops decode whole arrays.
inline double DecodeFloat(const FloatFormat& format, int code) {
  const bool exponent_only = format.specials == Specials::kExponentOnly;
  const int sign_bit = exponent_only || format.specials == Specials::kUnsigned
                           ? 0
                           : 1 << (format.bits - 1);
  const int magnitude = code & ~sign_bit;
  const int unit = 1 << format.mantissa_bits;
  const int exponent = magnitude / unit;
  double value =
      exponent == 0 && !exponent_only
          ? std::ldexp(magnitude, 1 - format.bias)
          : std::ldexp(unit + magnitude % unit, exponent - format.bias);
  value /= unit;
  if (magnitude > format.largest) {
    const bool infinite =
        format.specials == Specials::kIeee && magnitude == format.largest + 1;
    value = infinite ? INFINITY : NAN;
  }
  if (format.specials == Specials::kNanAtMinusZero && code == sign_bit)
    return NAN;
  return (code & sign_bit) != 0 ? -value : value;
}

// The type of a complex type's two parts. Any other type is its own.
constexpr DType PartOf(DType dtype) {
  return DetailsOf(dtype).part.value_or(dtype);
}

constexpr bool IsWideFloat(DType dtype) {
  return dtype == DType::kFloat80 || dtype == DType::kBinary128;
}

// Whether `dtype`, or its part, is the long double of another platform's
// Python.
constexpr bool IsForeignFloat(DType dtype) {
  return IsWideFloat(PartOf(dtype)) && Info(dtype).buffer == nullptr;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_FLOAT_FORMAT_H_
