// Between float32 and the narrower floats. Every target gives the same bits,
// those of a NaN included.

#if defined(NDBRIDGE_CONVERT_INTERNAL_SIMD_FLOATS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_CONVERT_INTERNAL_SIMD_FLOATS_INL_H_
#undef NDBRIDGE_CONVERT_INTERNAL_SIMD_FLOATS_INL_H_
#else
#define NDBRIDGE_CONVERT_INTERNAL_SIMD_FLOATS_INL_H_
#endif

#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/convert/internal/simd/planes-inl.h"
#include "ndbridge/convert/internal/simd/vectors-inl.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/platform/internal/compiler.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

// Whether the processor converts float16. Highway's emulation of that has no
// infinity or NaN.
#undef NDBRIDGE_CONVERTS_HALF
#define NDBRIDGE_CONVERTS_HALF \
  (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64)

constexpr int32_t kInfinity = 0x7F800000;
constexpr int32_t kQuietNan = 0x7FC00000;

struct Floats2 {
  hn::Vec<DF32> first;
  hn::Vec<DF32> second;
};

template <DType kTo, bool kSaturate>
bool EncodeFloats(const char* source, char* destination, size_t count) {
  static constexpr FloatFormat kF = FormatOf(kTo);
  constexpr int kShift = 23 - kF.mantissa_bits;
  constexpr int kSign = 1 << (kF.bits - 1);
  constexpr int32_t kRebias = (127 - kF.bias) << 23;
  constexpr int32_t kSmallestNormal = kRebias + (1 << 23);
  // Whatever is too large becomes the value of this code, read as if finite.
  const VI32 limit =
      Splat(((kF.largest + (kSaturate ? 0 : 1)) << kShift) + kRebias);
  // Adding kRest to the mantissa and the exponent below gives the code. Its low
  // bits, which are all that a byte needs, go in with the power of two for
  // free. They are even, so they do not change where a tie goes.
  constexpr int32_t kRest =
      -((kSmallestNormal >> kShift) + (kShift << kF.mantissa_bits));
  constexpr int32_t kOffset = kRest & 0xFF;
  using Code = std::conditional_t<kF.bits == 16, uint16_t, uint8_t>;
  return EncodeWith<Code>(source, destination, count, [&](VI32 x) HWY_ATTR {
    const VI32 magnitude = hn::And(x, Splat(INT32_MAX));
    const VI32 clamped = hn::Min(magnitude, limit);
    // Adding a power of two that is 2^kShift times larger makes the processor
    // round, subnormals too, and leaves the mantissa in the low bits.
    const VI32 power = hn::Add(
        hn::Max(hn::And(clamped, Splat(kInfinity)), Splat(kSmallestNormal)),
        Splat((kShift << 23) + kOffset));
    const VI32 sum = hn::BitCast(DI32(), hn::Add(hn::BitCast(DF32(), clamped),
                                                 hn::BitCast(DF32(), power)));
    // The store drops the high bits.
    VI32 code = hn::Add(sum, Down<kShift>(power));
    if constexpr (kF.bits > 8) code = hn::Add(code, Splat(kRest - kOffset));
    const VI32 sign = hn::And(Down<32 - kF.bits>(x), Splat(kSign));
    const auto nan = hn::Gt(magnitude, Splat(kInfinity));
    if constexpr (kF.specials == Specials::kNanAtMinusZero) {
      const auto zero = hn::Eq(hn::And(code, Splat(0xFF)), Splat(0));
      code = hn::Or(code, hn::IfThenZeroElse(zero, sign));
      return hn::IfThenElse(nan, Splat(kSign), code);
    } else if constexpr (kF.specials == Specials::kUnsigned) {
      const auto negative =
          hn::And(hn::Lt(x, Splat(0)), hn::Gt(magnitude, Splat(0)));
      return hn::IfThenElse(hn::Or(nan, negative), Splat(0xFF), code);
    } else if constexpr (kF.specials == Specials::kNone) {
      // As in ml_dtypes, NaN becomes a zero of the other sign.
      return hn::Xor(hn::IfThenElse(nan, Splat(kSign), code), sign);
    } else if constexpr (kTo == DType::kFloat16) {
      // As processors do it, a NaN keeps its high bits and becomes quiet.
      const VI32 quiet =
          hn::Or(hn::And(Down<kShift>(x), Splat(0x1FF)), Splat(0x7E00));
      return hn::Or(hn::IfThenElse(nan, quiet, code), sign);
    } else if constexpr (kF.specials == Specials::kNanOnly && !kSaturate) {
      return hn::Or(code, sign);  // The code of the limit is NaN.
    } else {
      return hn::Or(hn::IfThenElse(nan, Splat(kSign - 1), code), sign);
    }
  });
}

template <DType kTo>
bool Encode(const char* source, char* destination, size_t count,
            const StepParameters& parameters) {
  if constexpr (FormatOf(kTo).specials != Specials::kNone) {
    if (!parameters.saturate)
      return EncodeFloats<kTo, false>(source, destination, count);
  }
  return EncodeFloats<kTo, true>(source, destination, count);
}

#if HWY_TARGET != HWY_SCALAR
// What a caller of PutBfloat16 knows of the NaNs among its values. A quiet one
// may become any NaN.
enum class Nans : uint8_t { kNone, kQuiet, kAny };

// Rounds on the two halves of each float, which fills twice the lanes.
template <Nans kNans>
HWY_INLINE hn::Vec<DU16> RoundHalves(hn::Vec<DU16> high, hn::Vec<DU16> low) {
  const DU16 d;
  const auto one = hn::Set(d, 1);
  // A tie carries only if `high` is odd.
  const auto carry =
      hn::ShiftRight<15>(hn::SaturatedSub(low, hn::AndNot(high, one)));
  const auto rounded = hn::SaturatedAdd(high, carry);
  if constexpr (kNans == Nans::kQuiet) {
    const hn::ScalableTag<int16_t> s;
    return hn::BitCast(d,
                       hn::Max(hn::BitCast(s, rounded), hn::BitCast(s, high)));
  } else if constexpr (kNans == Nans::kAny) {
    const auto nan = hn::Set(d, 0x7FFF);
    const auto magnitude = hn::Or(hn::And(high, nan), hn::Min(low, one));
    return hn::IfThenElse(hn::Gt(magnitude, hn::Set(d, 0x7F80)), nan, rounded);
  } else {
    return rounded;
  }
}

template <Nans kNans>
HWY_INLINE void PutBfloat16(hn::Vec<DF32> first, hn::Vec<DF32> second,
                            char* out) {
  const DU16 d;
#if HWY_TARGET == HWY_AVX2
  // Crossing the middle of a vector is slow, so that is done once, at the end.
  const hn::ScalableTag<uint64_t> quads;
  alignas(16) static constexpr uint16_t kLowsFirst[] = {
      0x0100, 0x0504, 0x0908, 0x0D0C, 0x0302, 0x0706, 0x0B0A, 0x0F0E};
  static constexpr int32_t kInOrder[] = {0, 1, 4, 5, 2, 3, 6, 7};
  const auto a =
      hn::BitCast(quads, hn::TableLookupBytes(hn::BitCast(d, first),
                                              hn::LoadDup128(d, kLowsFirst)));
  const auto b =
      hn::BitCast(quads, hn::TableLookupBytes(hn::BitCast(d, second),
                                              hn::LoadDup128(d, kLowsFirst)));
  const auto rounded =
      RoundHalves<kNans>(hn::BitCast(d, hn::InterleaveUpper(quads, a, b)),
                         hn::BitCast(d, hn::InterleaveLower(quads, a, b)));
  Put(hn::TableLookupLanes(hn::BitCast(DU32(), rounded),
                           hn::SetTableIndices(DU32(), kInOrder)),
      DU32(), out);
#else
  const auto a = hn::BitCast(d, first);
  const auto b = hn::BitCast(d, second);
  Put(RoundHalves<kNans>(hn::ConcatOdd(d, b, a), hn::ConcatEven(d, b, a)), d,
      out);
#endif
}
#endif

inline bool EncodeBfloat16(const char* source, char* destination, size_t count,
                           [[maybe_unused]] const StepParameters& parameters) {
#if HWY_TARGET == HWY_SCALAR
  return EncodeWith<uint16_t>(source, destination, count, [](VI32 x) HWY_ATTR {
    const VI32 rounded =
        hn::Add(hn::Add(x, Splat(0x7FFF)), hn::And(Down<16>(x), Splat(1)));
    const auto nan = hn::Gt(hn::And(x, Splat(INT32_MAX)), Splat(kInfinity));
    return Down<16>(hn::IfThenElse(nan, Splat(INT32_MAX), rounded));
  });
#else
  return ForEachGroup<4 * kFloatLanes, 4, 2>(
      source, destination, count,
      [](const char* in, char* out) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
        const DF32 d;
        const auto a = Get(d, in);
        const auto b = Get(d, in + 4 * kFloatLanes);
        const auto c = Get(d, in + 8 * kFloatLanes);
        const auto e = Get(d, in + 12 * kFloatLanes);
        // A NaN shows in the sum, so one test spares a third of the work.
        if (hn::AllFalse(d, hn::IsNaN(hn::Add(hn::Add(a, b), hn::Add(c, e)))))
            [[likely]] {
          PutBfloat16<Nans::kNone>(a, b, out);
          PutBfloat16<Nans::kNone>(c, e, out + 4 * kFloatLanes);
        } else {
          PutBfloat16<Nans::kAny>(a, b, out);
          PutBfloat16<Nans::kAny>(c, e, out + 4 * kFloatLanes);
        }
      },
      parameters.may_stream);
#endif
}

// Unless a rounding is named, ties go up. Negative numbers have no code, and
// become NaN. So does zero, unless it saturates to the smallest value, as in
// ONNX.
inline bool EncodeExponent(const char* source, char* destination, size_t count,
                           const StepParameters& parameters) {
  const VI32 limit = Splat(parameters.saturate ? 0xFE << 23 : kInfinity);
  const VI32 lowest = Splat(parameters.saturate ? 0 : 1);
  const bool up = parameters.round == Rounding::kUp;
  const bool down = parameters.round == Rounding::kTrunc;
  const VI32 carry = Splat(up ? 0x7FFFFF : down ? 0 : 0x400000);
  // The step between the two smallest codes is among float32's subnormals.
  const VI32 second = Splat(up ? 0x400001 : down ? 0x800000 : 0x600000);
  return EncodeWith<uint8_t>(source, destination, count, [&](VI32 x) HWY_ATTR {
    x = hn::IfThenZeroElse(hn::Eq(x, Splat(INT32_MIN)), x);
    const VI32 code = hn::IfThenZeroElse(
        hn::Lt(x, second), Down<23>(hn::Add(hn::Min(x, limit), carry)));
    const auto nan = hn::Or(hn::Lt(x, lowest), hn::Gt(x, Splat(kInfinity)));
    return hn::IfThenElse(nan, Splat(0xFF), code);
  });
}

template <DType kFrom>
bool Decode(const char* source, char* destination, size_t count,
            const StepParameters& parameters) {
  static constexpr FloatFormat kF = FormatOf(kFrom);
  constexpr bool kSigned = kF.specials != Specials::kUnsigned;
  constexpr int kSign = 1 << (kF.bits - (kSigned ? 1 : 0));
  const auto unit = hn::Set(
      DF32(), std::bit_cast<float>((128 - kF.bias - kF.mantissa_bits) << 23));
  using Code = std::conditional_t<kF.bits == 16, uint16_t, uint8_t>;
  return DecodeWith<Code>(
      source, destination, count, parameters, [&](VI32 code) HWY_ATTR {
        const VI32 magnitude = hn::And(code, Splat(kSign - 1));
        const VI32 normal =
            hn::Add(hn::ShiftLeft<23 - kF.mantissa_bits>(magnitude),
                    Splat((127 - kF.bias) << 23));
        const auto subnormal = hn::Mul(hn::ConvertTo(DF32(), magnitude), unit);
        VI32 x = hn::IfThenElse(hn::Lt(magnitude, Splat(1 << kF.mantissa_bits)),
                                hn::BitCast(DI32(), subnormal), normal);
        const auto special = hn::Gt(magnitude, Splat(kF.largest));
        if constexpr (kF.specials == Specials::kIeee) {
          x = hn::IfThenElse(special, hn::Or(x, Splat(kInfinity)), x);
          if constexpr (kFrom == DType::kFloat16 ||
                        kFrom == DType::kFloat8E5M2) {
            x = hn::IfThenElse(hn::Gt(magnitude, Splat(kF.largest + 1)),
                               hn::Or(x, Splat(kQuietNan)), x);
          }
        } else if constexpr (kFrom == DType::kFloat8E4M3Fn) {
          // The NaN that DecodeThroughHalf gives.
          x = hn::IfThenElse(special, Splat(0x7FF00000), x);
        } else if constexpr (kF.specials == Specials::kNanOnly || !kSigned) {
          x = hn::IfThenElse(special, Splat(kQuietNan), x);
        } else if constexpr (kF.specials == Specials::kNanAtMinusZero) {
          x = hn::IfThenElse(hn::Eq(code, Splat(kSign)), Splat(kQuietNan), x);
        }
        if constexpr (!kSigned) return x;
        return hn::Or(
            x, hn::And(hn::ShiftLeft<32 - kF.bits>(code), Splat(INT32_MIN)));
      });
}

inline bool DecodeBfloat16(const char* source, char* destination, size_t count,
                           const StepParameters& parameters) {
  return DecodeWith<uint16_t>(source, destination, count, parameters,
                              [](VI32 code)
                                  HWY_ATTR { return hn::ShiftLeft<16>(code); });
}

inline bool DecodeExponent(const char* source, char* destination, size_t count,
                           const StepParameters& parameters) {
  return DecodeWith<uint8_t>(
      source, destination, count, parameters, [](VI32 code) HWY_ATTR {
        return hn::IfThenElse(
            hn::Eq(code, Splat(0xFF)), Splat(kQuietNan),
            hn::Max(hn::ShiftLeft<23>(code), Splat(0x400000)));
      });
}

#if NDBRIDGE_CONVERTS_HALF
using DF16 = hn::Rebind<hwy::float16_t, DF32>;

// Inlined, it would only swell the loops that call it for a few scales.
HWY_NOINLINE inline bool EncodeHalf(const char* source, char* destination,
                                    size_t count,
                                    const StepParameters& parameters) {
  return ForEachGroup<kFloatLanes, 4, 2>(
      source, destination, count,
      [](const char* in, char* out)
          HWY_ATTR { Put(hn::DemoteTo(DF16(), Get(DF32(), in)), DF16(), out); },
      parameters.may_stream);
}

inline bool DecodeHalf(const char* source, char* destination, size_t count,
                       const StepParameters& parameters) {
  return ForEachGroup<kFloatLanes, 2, 4>(
      source, destination, count,
      [](const char* in, char* out) HWY_ATTR {
        Put(hn::PromoteTo(DF32(), Get(DF16(), in)), DF32(), out);
      },
      parameters.may_stream);
}

using SmallCodes = hn::Rebind<int8_t, hn::ScalableTag<int16_t>>;

// Shifted into a float16, a code of one byte is right but for a power of two.
// That takes half the instructions of Decode.
template <DType kFrom>
HWY_INLINE Floats2 WidenThroughHalf(hn::Vec<SmallCodes> codes) {
  constexpr FloatFormat kF = FormatOf(kFrom);
  constexpr int kExponentGap = 5 - (kF.bits - 1 - kF.mantissa_bits);
  const hn::ScalableTag<int16_t> d;
  const hn::Half<decltype(d)> half;
  auto bits = hn::PromoteTo(d, codes);
  if constexpr (kFrom == DType::kFloat8E4M3Fn) {
    // The exponent's top bit is a copy of the sign, and must be set only for a
    // NaN. Adding 1 to the code flips that bit only for a NaN.
    bits = hn::ShiftLeft<7>(bits);
    bits = hn::Xor(
        bits, hn::And(hn::Add(bits, hn::Set(d, 0x80)), hn::Set(d, 0x4000)));
  } else {
    bits = hn::ShiftLeft<16 - kF.bits>(bits);
    if constexpr (kExponentGap != 0) {
      bits = hn::And(hn::ShiftRight<kExponentGap>(bits),
                     hn::Set(d, INT16_MIN | 0x7FFF >> kExponentGap));
    }
  }
  const auto first =
      hn::PromoteTo(DF32(), hn::BitCast(DF16(), hn::LowerHalf(half, bits)));
  const auto second =
      hn::PromoteTo(DF32(), hn::BitCast(DF16(), hn::UpperHalf(half, bits)));
  if constexpr (kF.bias == 15) return {first, second};
  const auto power = hn::Set(DF32(), 1 << (15 - kF.bias));
  return {hn::Mul(first, power), hn::Mul(second, power)};
}

template <DType kFrom>
bool DecodeThroughHalf(const char* source, char* destination, size_t count,
                       const StepParameters& parameters) {
  return ForEachGroup<2 * kFloatLanes, 1, 4>(
      source, destination, count,
      [](const char* in, char* out) HWY_ATTR {
        const Floats2 x = WidenThroughHalf<kFrom>(Get(SmallCodes(), in));
        Put(x.first, DF32(), out);
        Put(x.second, DF32(), out + 4 * kFloatLanes);
      },
      parameters.may_stream);
}
#endif

struct Codec {
  Step encode;
  Step decode;
};

template <DType kDType>
constexpr Codec CodecOf() {
  if constexpr (!IsNarrowFloat(kDType)) {
    return {};
  } else if constexpr (kDType == DType::kBfloat16) {
    return {EncodeBfloat16, DecodeBfloat16};
  } else if constexpr (kDType == DType::kFloat8E8M0Fnu) {
    return {EncodeExponent, DecodeExponent};
#if NDBRIDGE_USES_PLANES
  } else if constexpr (WidensByPlanes(kDType)) {
    return {Encode<kDType>, DecodeByPlanes<kDType>};
#endif
#if NDBRIDGE_CONVERTS_HALF
  } else if constexpr (kDType == DType::kFloat16) {
    return {EncodeHalf, DecodeHalf};
  } else if constexpr (kDType == DType::kFloat8E4M3Fn ||
                       kDType == DType::kFloat8E5M2 ||
                       FormatOf(kDType).specials == Specials::kNone) {
    return {Encode<kDType>, DecodeThroughHalf<kDType>};
#endif
  } else {
    return {Encode<kDType>, Decode<kDType>};
  }
}

template <size_t... kRows>
Codec FindCodecAmong(DType dtype, std::index_sequence<kRows...>) {
  static constexpr Codec kCodecs[] = {CodecOf<static_cast<DType>(kRows)>()...};
  return kCodecs[static_cast<size_t>(dtype)];
}

template <Step Codec::* kDirection>
Step FindCodec(DType dtype) {
  return FindCodecAmong(dtype, std::make_index_sequence<kDTypeCount>()).*
         kDirection;
}

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
