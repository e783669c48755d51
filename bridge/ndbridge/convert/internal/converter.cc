#include "ndbridge/convert/internal/converter.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "ndbridge/convert/internal/float_format.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"

namespace ndbridge::inline v1::internal {
namespace {

// Holds every value of every real dtype exactly.
using Exact = long double;

template <class T>
T Load(const void* source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

Exact Decode(const FloatFormat& f, int code) {
  if (f.specials == Specials::kExponentOnly) {
    return code > f.largest ? NAN : std::ldexp(1.0, code - f.bias);
  }
  const int sign = 1 << (f.bits - 1);
  const int magnitude = code & (sign - 1);
  if (f.specials == Specials::kNanAtMinusZero && code == sign) return NAN;
  const int exponent = std::max(magnitude >> f.mantissa_bits, 1);
  Exact value = std::ldexp(magnitude - ((exponent - 1) << f.mantissa_bits),
                           exponent - f.bias - f.mantissa_bits);
  if (magnitude > f.largest) {
    value = f.specials == Specials::kIeee && magnitude == f.largest + 1
                ? INFINITY
                : NAN;
  }
  return (code & sign) != 0 ? -value : value;
}

int Encode(const FloatFormat& f, Exact value) {
  if (f.specials == Specials::kExponentOnly) {
    if (!(value > 0) || std::isinf(value)) return 0xFF;
    return std::clamp(std::ilogb(value * 4 / 3) + f.bias, 0, 0xFF);
  }
  const int sign_bit = 1 << (f.bits - 1);
  const int sign = std::signbit(value) ? sign_bit : 0;
  if (std::isnan(value)) {
    if (f.specials == Specials::kNone) return sign ^ sign_bit;
    return f.specials == Specials::kNanAtMinusZero ? sign_bit : sign_bit - 1;
  }
  value = std::min<Exact>(std::abs(value), 1e39);
  const int exponent = std::max(std::ilogb(value), 1 - f.bias);
  const int code = static_cast<int>(std::rint(
                       std::ldexp(value, f.mantissa_bits - exponent))) +
                   ((exponent + f.bias - 1) << f.mantissa_bits);
  if (f.specials == Specials::kNanAtMinusZero) {
    return code == 0 ? 0 : code > f.largest ? sign_bit : sign | code;
  }
  return sign | std::min(code, f.largest + (f.specials != Specials::kNone));
}

Exact ReadReal(const DTypeInfo& info, const void* source) {
  uint64_t raw = 0;
  std::memcpy(&raw, source, std::min(info.itemsize(), 8));
  if (info.dtype == DType::kFloat32 || info.dtype == DType::kComplex64) {
    return Load<float>(source);
  }
  if (info.dtype == DType::kFloat64 || info.dtype == DType::kComplex128) {
    return Load<double>(source);
  }
  if (info.kind == DTypeKind::kBool) return raw != 0;
  const int spare = 64 - info.bits;
  raw <<= spare;
  if (info.kind == DTypeKind::kSigned)
    return static_cast<int64_t>(raw) >> spare;
  if (info.kind == DTypeKind::kUnsigned) return raw >> spare;
  return Decode(FormatOf(info.dtype), static_cast<int>(raw >> spare));
}

template <class T>
void WriteParts(Exact real, Exact imaginary, int bytes, void* destination) {
  const T parts[2] = {static_cast<T>(real), static_cast<T>(imaginary)};
  std::memcpy(destination, parts, bytes);
}

}  // namespace

absl::Status CheckCast(DType from, DType to, bool scaled) {
  const DTypeInfo& source = Info(from);
  const DTypeInfo& target = Info(to);
  if (source.storage == target.storage) return absl::OkStatus();
  const char* advice = nullptr;
  if (source.kind == DTypeKind::kOpaque || target.kind == DTypeKind::kOpaque) {
    advice = "strings and resources are not numbers";
  } else if ((scaled || source.quantized()) &&
             target.kind > DTypeKind::kSigned) {
    advice = "dequantize it, or relabel it as its storage integers first";
  } else if (source.kind > target.kind) {
    advice = target.quantized() && source.kind == DTypeKind::kFloat
                 ? "quantize it with a scale"
                 : "only casts that NumPy calls same_kind are made";
  }
  if (advice == nullptr) return absl::OkStatus();
  return TypeError("cannot cast ", source.name, " to ", target.name, ": ",
                   advice);
}

bool ConvertElement(DType from, const void* source, DType to,
                    void* destination) {
  const DTypeInfo& in = Info(from);
  const DTypeInfo& out = Info(to);
  if (in.storage == out.storage) {
    std::memcpy(destination, source, in.itemsize());
    return true;
  }
  const Exact real = ReadReal(in, source);
  const Exact imaginary =
      in.kind == DTypeKind::kComplex
          ? ReadReal(in, static_cast<const char*>(source) + in.alignment())
          : 0;
  uint64_t raw = 0;
  if (IsNarrowFloat(to)) {
    raw = Encode(FormatOf(to), real);
  } else if (out.kind >= DTypeKind::kFloat) {
    (out.alignment() == 4
         ? WriteParts<float>
         : WriteParts<double>)(real, imaginary, out.itemsize(), destination);
    return true;
  } else {
    const IntegerRange range = RangeOf(to);
    if (real < range.min || real > range.max) return false;
    raw = real < 0 ? static_cast<int64_t>(real) : static_cast<uint64_t>(real);
    raw &= ~uint64_t{0} >> (64 - out.bits);
  }
  std::memcpy(destination, &raw, out.itemsize());
  return true;
}

}  // namespace ndbridge::inline v1::internal
