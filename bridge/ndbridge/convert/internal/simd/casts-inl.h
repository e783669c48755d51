// Steps between the types that C++ has, as plain loops that the compiler
// vectorizes.

#if defined(NDBRIDGE_CONVERT_INTERNAL_SIMD_CASTS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_CONVERT_INTERNAL_SIMD_CASTS_INL_H_
#undef NDBRIDGE_CONVERT_INTERNAL_SIMD_CASTS_INL_H_
#else
#define NDBRIDGE_CONVERT_INTERNAL_SIMD_CASTS_INL_H_
#endif

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/convert/internal/native_types.h"
#include "ndbridge/convert/internal/simd/vectors-inl.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/internal/float_format.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

// A number is converted as a C++ type, as a narrow or a wide float, as a
// sub-byte integer in a byte, or as two of those.
static_assert(
    std::ranges::all_of(kDTypeTable,
                        [](const DTypeInfo& row) {
                          const DTypeInfo& part = Info(PartOf(row.storage));
                          return NativeTypes::AnyHolds(part)
                                     ? part.kind != DTypeKind::kComplex
                                 : IsNarrowFloat(part.dtype)
                                     ? FormatOf(part.dtype).bits == part.bits &&
                                           (part.bits == 16 ||
                                            (part.bits <= 8 &&
                                             part.dtype == row.dtype))
                                     : part.kind == DTypeKind::kOpaque ||
                                           IsWideFloat(part.dtype) ||
                                           (part.sub_byte() &&
                                            part.kind != DTypeKind::kFloat &&
                                            part.dtype == row.dtype);
                        }),
    "a dtype has no loops: give its row a format or a part, or write them");

template <class From, class To>
bool Cast(const char* HWY_RESTRICT source, char* HWY_RESTRICT destination,
          size_t count, const StepParameters& /*parameters*/) {
  using Raw = std::conditional_t<std::is_same_v<From, BoolByte>, uint8_t, From>;
  Raw outside = 0;
  for (size_t i = 0; i < count; ++i) {
    Raw value = In<Raw>(source)[i].value;
    if constexpr (std::is_same_v<From, BoolByte>) value = value != 0;
    if constexpr (kIsComplex<To>) {
      using Part = decltype(To::real);
      Out<Part>(destination)[2 * i].value = static_cast<Part>(value);
      Out<Part>(destination)[2 * i + 1].value = 0;
    } else {
      Out<To>(destination)[i].value = static_cast<To>(value);
    }
    if constexpr (std::is_integral_v<From> && std::is_integral_v<To>) {
      outside |= static_cast<Raw>(!std::in_range<To>(value));
    }
  }
  return outside == 0;
}

Step FindCast(DType from, DType to) {
  return NativeTypes::Visit(from, [to]<class From>(From) HWY_ATTR {
    return NativeTypes::Visit(to, []<class To>(To) HWY_ATTR -> Step {
      if constexpr (std::is_same_v<From, To> || std::is_same_v<To, BoolByte> ||
                    kIsComplex<From> ||
                    (std::is_floating_point_v<From> &&
                     std::is_integral_v<To>)) {
        return nullptr;
      } else {
        return Cast<From, To>;
      }
    });
  });
}

template <class From>
bool ToOddFloat(const char* HWY_RESTRICT source, char* HWY_RESTRICT destination,
                size_t count, const StepParameters& /*parameters*/) {
  for (size_t i = 0; i < count; ++i) {
    From value = In<From>(source)[i].value;
    if constexpr (std::is_integral_v<From> && sizeof(From) == 8) {
      // Too wide for a double: fold the low bits into one that it keeps.
      const From high = value >> 53;
      const From folded = (value | ((value & 0x7FF) + 0x7FF)) & ~From{0x7FF};
      value = high == 0 || high == ~From{0} ? value : folded;
    }
    const auto exact = static_cast<double>(value);
    const auto nearest = static_cast<float>(exact);
    const double error = std::abs(double{nearest}) - std::abs(exact);
    const uint32_t bits =
        std::bit_cast<uint32_t>(nearest) - (error > 0 ? 1 : 0);
    Out<uint32_t>(destination)[i].value = bits | (std::abs(error) > 0 ? 1 : 0);
  }
  return true;
}

Step FindToOddFloat(DType from) {
  return NativeTypes::Visit(from, []<class From>(From) HWY_ATTR -> Step {
    if constexpr (kIsComplex<From> || std::is_same_v<From, float>) {
      return nullptr;
    } else if constexpr (sizeof(From) < 4) {
      return Cast<From, float>;
    } else {
      return ToOddFloat<From>;
    }
  });
}

template <class T>
bool Widen(const char* HWY_RESTRICT source, char* HWY_RESTRICT destination,
           size_t count, const StepParameters& parameters) {
  const uint8_t mask = (1 << parameters.bits) - 1;
  const uint8_t sign = std::is_signed_v<T> ? 1 << (parameters.bits - 1) : 0;
  for (size_t i = 0; i < count; ++i) {
    destination[i] = static_cast<char>(((source[i] & mask) ^ sign) - sign);
  }
  return true;
}

template <class T>
bool Narrow(const char* HWY_RESTRICT source, char* HWY_RESTRICT destination,
            size_t count, const StepParameters& parameters) {
  const uint8_t mask = (1 << parameters.bits) - 1;
  const uint8_t sign = std::is_signed_v<T> ? 1 << (parameters.bits - 1) : 0;
  uint8_t seen = 0;
  for (size_t i = 0; i < count; ++i) {
    seen |= static_cast<uint8_t>(source[i] + sign);
    destination[i] = static_cast<char>(source[i] & mask);
  }
  return seen <= mask;
}

Step FindWiden(bool is_signed) {
  return is_signed ? Widen<int8_t> : Widen<uint8_t>;
}
Step FindNarrow(bool is_signed) {
  return is_signed ? Narrow<int8_t> : Narrow<uint8_t>;
}

// `element(i, scale, zero_point)` for each index, in a loop that vectorizes.
template <class Element>
HWY_INLINE void ForEachScaled(size_t count, const StepParameters& parameters,
                              Element element) {
  const float* HWY_RESTRICT scales = parameters.scales;
  const int32_t* HWY_RESTRICT zero_points = parameters.zero_points;
  if (parameters.per_element) {
    for (size_t i = 0; i < count; ++i) element(i, scales[i], zero_points[i]);
    return;
  }
  const float scale = scales[0];
  const int32_t zero_point = zero_points[0];
  for (size_t i = 0; i < count; ++i) element(i, scale, zero_point);
}

template <class To>
bool Quantize(const char* HWY_RESTRICT source, char* HWY_RESTRICT destination,
              size_t count, const StepParameters& parameters) {
  using Real = std::conditional_t<sizeof(To) == 4, double, float>;
  using Bits = std::conditional_t<sizeof(To) == 4, uint64_t, uint32_t>;
  // Adding this rounds to even, and leaves the integer in the low bits.
  constexpr Real kRound =
      3 * (Bits{1} << (std::numeric_limits<Real>::digits - 2));
  const auto min = static_cast<Real>(parameters.min);
  const auto max = static_cast<Real>(parameters.max);
  uint32_t nans = 0;
  ForEachScaled(count, parameters,
                [=, &nans](size_t i, float scale, int32_t zero_point) HWY_ATTR {
                  const float value = In<float>(source)[i].value;
                  nans |= std::isnan(value) ? ~0U : 0U;
                  const Real low = min - static_cast<Real>(zero_point);
                  const Real high = max - static_cast<Real>(zero_point);
                  Real x = value / scale;
                  x = x > low ? x : low;  // Also for 0 / 0.
                  x = x < high ? x : high;
                  Out<To>(destination)[i].value = static_cast<To>(
                      std::bit_cast<Bits>(x + kRound) + zero_point);
                });
  return nans == 0;
}

template <class From>
bool Dequantize(const char* HWY_RESTRICT source, char* HWY_RESTRICT destination,
                size_t count, const StepParameters& parameters) {
  using Wide = std::conditional_t<sizeof(From) == 4, int64_t, int32_t>;
  ForEachScaled(
      count, parameters,
      [=](size_t i, float scale, int32_t zero_point) HWY_ATTR {
        const Wide steps = Wide{In<From>(source)[i].value} - zero_point;
        Out<float>(destination)[i].value = static_cast<float>(steps) * scale;
      });
  return true;
}

template <bool kDivide>
bool ScaleFloats(const char* HWY_RESTRICT source,
                 char* HWY_RESTRICT destination, size_t count,
                 const StepParameters& parameters) {
  uint32_t nans = 0;
  ForEachScaled(
      count, parameters,
      [=, &nans](size_t i, float scale, int32_t /*zero_point*/) HWY_ATTR {
        const float x = In<float>(source)[i].value;
        nans |= std::isnan(x) ? ~0U : 0U;
        Out<float>(destination)[i].value = kDivide ? x / scale : x * scale;
      });
  return !kDivide || !parameters.refuse_nan || nans == 0;
}

template <class T>
concept QuantizedStorage =
    std::is_integral_v<T> && (sizeof(T) <= 2 || std::is_same_v<T, int32_t>);

Step FindQuantize(DType to) {
  if (to == DType::kFloat32) return ScaleFloats<true>;
  return NativeTypes::Visit(to, []<class To>(To) HWY_ATTR -> Step {
    if constexpr (QuantizedStorage<To>) return Quantize<To>;
    return nullptr;
  });
}

Step FindDequantize(DType from) {
  if (from == DType::kFloat32) return ScaleFloats<false>;
  return NativeTypes::Visit(from, []<class From>(From) HWY_ATTR -> Step {
    if constexpr (QuantizedStorage<From>) return Dequantize<From>;
    return nullptr;
  });
}

template <class From, class To, bool kTruncate>
bool Round(const char* HWY_RESTRICT source, char* HWY_RESTRICT destination,
           size_t count, const StepParameters& parameters) {
  const int digits = parameters.bits - (std::is_signed_v<To> ? 1 : 0);
  // The floats that fit are those from `low`, and below `end`.
  const From end = std::ldexp(From{1}, digits);
  const From low = std::is_signed_v<To> ? -end : 0;
  const From high = std::nextafter(end, From{0});
  const auto largest =
      static_cast<To>(digits == 0 ? 0 : ~uint64_t{0} >> (64 - digits));
  // Adding this rounds to even. The floats from it up are whole already.
  constexpr auto kWhole =
      static_cast<From>(int64_t{1} << (std::numeric_limits<From>::digits - 1));
  using Flag = std::conditional_t<sizeof(From) == 4, uint32_t, uint64_t>;
  Flag outside = 0;
  for (size_t i = 0; i < count; ++i) {
    const From value = In<From>(source)[i].value;
    const From size = std::abs(value);
    From whole = size < kWhole ? (size + kWhole) - kWhole : size;
    if constexpr (kTruncate) whole -= whole > size ? 1 : 0;
    whole = std::copysign(whole, value);
    outside |= (whole >= low ? 0 : 1) | (whole < end ? 0 : 1);
    From clamped = whole < low ? low : whole;
    clamped = clamped > high ? high : clamped;
    const auto integer = static_cast<To>(clamped >= low ? clamped : 0);  // NaN.
    Out<To>(destination)[i].value = whole >= end ? largest : integer;
  }
  return outside == 0 || parameters.saturate;
}

Step FindRound(DType from, DType to, bool truncate) {
  return NativeTypes::Visit(
      to, [from, truncate]<class To>(To) HWY_ATTR -> Step {
        if constexpr (std::is_integral_v<To>) {
          if (from == DType::kFloat32)
            return truncate ? Round<float, To, true> : Round<float, To, false>;
          return truncate ? Round<double, To, true> : Round<double, To, false>;
        }
        return nullptr;
      });
}

constexpr Loops WithCasts(Loops loops) {
  loops.cast = FindCast;
  loops.to_odd_float = FindToOddFloat;
  loops.narrow = FindNarrow;
  loops.widen = FindWiden;
  loops.quantize = FindQuantize;
  loops.dequantize = FindDequantize;
  loops.round = FindRound;
  return loops;
}

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
