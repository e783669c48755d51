// Between floats and bytes with one scale, where the compiler's vectors for the
// plain loops of casts-inl.h are too slow. They give the same bits as those.

#if defined(NDBRIDGE_CONVERT_INTERNAL_SIMD_QUANTIZE_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_CONVERT_INTERNAL_SIMD_QUANTIZE_INL_H_
#undef NDBRIDGE_CONVERT_INTERNAL_SIMD_QUANTIZE_INL_H_
#else
#define NDBRIDGE_CONVERT_INTERNAL_SIMD_QUANTIZE_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/convert/internal/simd/casts-inl.h"
#include "ndbridge/convert/internal/simd/vectors-inl.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/platform/internal/compiler.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

#if HWY_TARGET == HWY_AVX2

// Dividing would take most of the time. With the correctly rounded reciprocal,
// one fused correction gives the correctly rounded quotient, as long as nothing
// overflows or underflows.
template <class To>
bool QuantizeToBytes(const char* source, char* destination, size_t count,
                     const StepParameters& parameters) {
  const float scale = parameters.scales[0];
  if (parameters.per_element || !(scale > 0x1p-60F && scale < 0x1p60F))
    return Quantize<To>(source, destination, count, parameters);
  const DF32 d;
  const int32_t zero_point = parameters.zero_points[0];
  const auto divisor = hn::Set(d, scale);
  const auto inverse = hn::Set(d, 1 / scale);
  const hn::ScalableTag<To> bytes;
  const auto lowest = hn::Set(bytes, static_cast<To>(parameters.min));
  const auto highest = hn::Set(bytes, static_cast<To>(parameters.max));
  // Highway has no conversion that leaves out its own checks, and in its older
  // releases no packing of two vectors.
  const auto steps = [&](const char* in) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
    const auto x = Get(d, in);
    const auto guess = hn::Mul(x, inverse);
    // What is far out of range, or NaN, becomes the lowest integer.
    return _mm256_cvtps_epi32(
        hn::MulAdd(hn::NegMulAdd(guess, divisor, x), inverse, guess).raw);
  };
  __m256i least = _mm256_setzero_si256();
  const auto words = [&](const char* in) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
    const __m256i packed = _mm256_packs_epi32(steps(in), steps(in + 32));
    least = _mm256_min_epi16(least, packed);
    return _mm256_adds_epi16(
        packed, _mm256_set1_epi16(static_cast<int16_t>(zero_point)));
  };
  ForEachGroup<32, 4, 1>(
      source, destination, count,
      [&](const char* in, char* out) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
        const __m256i packed =
            std::is_signed_v<To>
                ? _mm256_packs_epi16(words(in), words(in + 64))
                : _mm256_packus_epi16(words(in), words(in + 64));
        const hn::Vec<decltype(bytes)> ordered = {_mm256_permutevar8x32_epi32(
            packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
        Put(hn::Min(hn::Max(ordered, lowest), highest), bytes, out);
      });
  // Watching for the lowest word costs less than clamping each float and
  // testing it for NaN. It is rare, and the plain loop then does the work
  // again.
  return _mm256_movemask_epi8(
             _mm256_cmpeq_epi16(least, _mm256_set1_epi16(INT16_MIN))) == 0 ||
         Quantize<To>(source, destination, count, parameters);
}

template <class From>
bool DequantizeBytes(const char* source, char* destination, size_t count,
                     const StepParameters& parameters) {
  if (parameters.per_element)
    return Dequantize<From>(source, destination, count, parameters);
  const auto scale = hn::Set(DF32(), parameters.scales[0]);
  const VI32 zero_point = Splat(parameters.zero_points[0]);
  return DecodeWith<From>(
      source, destination, count, parameters, [&](VI32 code) HWY_ATTR {
        return hn::BitCast(
            DI32(),
            hn::Mul(hn::ConvertTo(DF32(), hn::Sub(code, zero_point)), scale));
      });
}

Step FindByteQuantize(DType to) {
  return to == DType::kInt8    ? QuantizeToBytes<int8_t>
         : to == DType::kUInt8 ? QuantizeToBytes<uint8_t>
                               : FindQuantize(to);
}

Step FindByteDequantize(DType from) {
  return from == DType::kInt8    ? DequantizeBytes<int8_t>
         : from == DType::kUInt8 ? DequantizeBytes<uint8_t>
                                 : FindDequantize(from);
}

#endif  // HWY_TARGET == HWY_AVX2

constexpr Loops WithByteScales(Loops loops) {
#if HWY_TARGET == HWY_AVX2
  loops.quantize = FindByteQuantize;
  loops.dequantize = FindByteDequantize;
#endif
  return loops;
}

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
