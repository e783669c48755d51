// The encodings of the floats that are narrower than float32.

#ifndef NDBRIDGE_CONVERT_INTERNAL_FLOAT_FORMAT_H_
#define NDBRIDGE_CONVERT_INTERNAL_FLOAT_FORMAT_H_

#include <cstdint>

#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

enum class Specials : uint8_t {
  kIeee,     // Infinity follows the largest value, and NaNs follow it.
  kNanOnly,  // NaN follows the largest value.
  kNanAtMinusZero,
  kNone,          // Overflow saturates.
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

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_FLOAT_FORMAT_H_
