// The encodings of the floats that are narrower than float32, and the parts of
// the complex types.

#ifndef NDBRIDGE_CORE_INTERNAL_FLOAT_FORMAT_H_
#define NDBRIDGE_CORE_INTERNAL_FLOAT_FORMAT_H_

#include <cmath>
#include <cstdint>

#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

enum class Specials : uint8_t {
  kIeee,     // Infinity follows the largest value, and NaNs follow it.
  kNanOnly,  // NaN follows the largest value.
  kNanAtMinusZero,
  kNone,          // Overflow saturates.
  kUnsigned,      // No sign; NaN follows the largest value.
  kExponentOnly,  // No sign and no zero; NaN follows the largest value.
};

struct FloatFormat {
  int bits;
  int mantissa_bits;
  int bias;
  int largest;  // The code of the largest finite value.
  Specials specials;
};

constexpr FloatFormat FormatOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
      return {16, 10, 15, 0x7BFF, Specials::kIeee};
    case DType::kBfloat16:
      return {16, 7, 127, 0x7F7F, Specials::kIeee};
    case DType::kFloat8E3M4:
      return {8, 4, 3, 0x6F, Specials::kIeee};
    case DType::kFloat8E4M3:
      return {8, 3, 7, 0x77, Specials::kIeee};
    case DType::kFloat8E4M3B11Fnuz:
      return {8, 3, 11, 0x7F, Specials::kNanAtMinusZero};
    case DType::kFloat8E4M3Fn:
      return {8, 3, 7, 0x7E, Specials::kNanOnly};
    case DType::kFloat8E4M3Fnuz:
      return {8, 3, 8, 0x7F, Specials::kNanAtMinusZero};
    case DType::kFloat8E5M2:
      return {8, 2, 15, 0x7B, Specials::kIeee};
    case DType::kFloat8E5M2Fnuz:
      return {8, 2, 16, 0x7F, Specials::kNanAtMinusZero};
    case DType::kFloat8E5M3Fnu:
      return {8, 3, 15, 0xFE, Specials::kUnsigned};
    case DType::kFloat8E8M0Fnu:
      return {8, 0, 127, 0xFE, Specials::kExponentOnly};
    case DType::kFloat6E2M3Fn:
      return {6, 3, 1, 0x1F, Specials::kNone};
    case DType::kFloat6E3M2Fn:
      return {6, 2, 3, 0x1F, Specials::kNone};
    case DType::kFloat4E2M1Fn:
      return {4, 1, 1, 0x7, Specials::kNone};
    default:
      return {};
  }
}

constexpr bool IsNarrowFloat(DType dtype) { return FormatOf(dtype).bits != 0; }

// The value of one code. The kernels decode whole arrays.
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
  switch (dtype) {
    case DType::kComplex32:
      return DType::kFloat16;
    case DType::kBcomplex32:
      return DType::kBfloat16;
    case DType::kComplex64:
      return DType::kFloat32;
    case DType::kComplex128:
      return DType::kFloat64;
    default:
      return dtype;
  }
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_FLOAT_FORMAT_H_
