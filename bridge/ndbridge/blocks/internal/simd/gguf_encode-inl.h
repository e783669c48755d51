// Encoding ggml's simpler layouts, with the arithmetic of its reference
// encoders. An encoder's Measure finds the scales of a batch of blocks, and
// returns false if one is not finite. Its Round then stores the codes of one of
// those blocks.

#if defined(NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_ENCODE_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_ENCODE_INL_H_
#undef NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_ENCODE_INL_H_
#else
#define NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_ENCODE_INL_H_
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "ndbridge/blocks/internal/formats.h"
#include "ndbridge/convert/internal/simd/floats-inl.h"
#include "ndbridge/convert/internal/simd/vectors-inl.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/platform/internal/compiler.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

using Floats = const float* HWY_RESTRICT;
using NewBytes = uint8_t* HWY_RESTRICT;

// The magnitudes of the largest and of the smallest value, or 0, as bits. A NaN
// counts as above infinity.
struct Extremes {
  float top() const { return std::bit_cast<float>(std::max(above, below)); }
  bool finite() const { return std::max(above, below) < kInfinity; }

  int32_t above;
  int32_t below;
};

template <class Count>
HWY_INLINE Extremes ExtremesOf(Floats x, Count count) {
  int32_t above = 0;
  uint32_t below = 0x80000000;
  const size_t end = count;
  NDBRIDGE_KEEP_LOOP_ROLLED
  for (size_t i = 0; i < end; ++i) {
    above = std::max(above, std::bit_cast<int32_t>(x[i]));
    below = std::max(below, std::bit_cast<uint32_t>(x[i]));
  }
  return {above, static_cast<int32_t>(below & INT32_MAX)};
}

// The largest magnitude. It is a NaN if there is one.
template <class Count>
HWY_INLINE float TopOf(Floats x, Count count) {
  int32_t top = 0;
  const size_t end = count;
  NDBRIDGE_KEEP_LOOP_ROLLED
  for (size_t i = 0; i < end; ++i)
    top = std::max(top, std::bit_cast<int32_t>(x[i]) & INT32_MAX);
  return std::bit_cast<float>(top);
}

template <size_t kCount>
constexpr std::integral_constant<size_t, kCount> kFixed = {};

constexpr size_t kBatch = 32;

// Lane `i` of the result is what `pick` leaves of the block at `i * kStep`
// bytes. That takes a fraction of the steps of reducing each block's vector
// alone.
template <size_t kBlocks, size_t kStep, class D, class Pick>
HWY_INLINE hn::Vec<D> ReduceBlocks(D d, const char* x, Pick pick) {
  if constexpr (kBlocks == 1) {
    auto v = Get(d, x);
    NDBRIDGE_UNROLL(8)
    for (size_t i = hn::MaxLanes(D()); i < 32; i += hn::MaxLanes(D()))
      v = pick(v, Get(d, x + 4 * i));
    return v;
#if HWY_TARGET != HWY_SCALAR
  } else if constexpr (kBlocks == 8) {
    const auto first = ReduceBlocks<4, kStep>(d, x, pick);
    const auto second = ReduceBlocks<4, kStep>(d, x + 4 * kStep, pick);
    return pick(hn::ConcatLowerLower(d, second, first),
                hn::ConcatUpperUpper(d, second, first));
  } else {
    const auto even = ReduceBlocks<kBlocks / 2, 2 * kStep>(d, x, pick);
    const auto odd = ReduceBlocks<kBlocks / 2, 2 * kStep>(d, x + kStep, pick);
    return pick(hn::InterleaveLower(d, even, odd),
                hn::InterleaveUpper(d, even, odd));
#endif
  }
}

// The largest or the smallest bit pattern of each block of 32 values. As signed
// integers, positive floats sort as their values do, and negative ones sort
// below them, but in reverse. As unsigned integers, negative floats come last.
template <bool kLargest, class T>
HWY_NOINLINE void ReduceBatch(Floats x, size_t count, T* out) {
  const hn::CappedTag<T, 8> d;
  constexpr size_t kLanes = hn::MaxLanes(d);
  const auto pick = [](auto a, auto b) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
    return kLargest ? hn::Max(a, b) : hn::Min(a, b);
  };
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    hn::StoreU(ReduceBlocks<kLanes, 128>(
                   d, reinterpret_cast<const char*>(x + 32 * i), pick),
               d, out + i);
  }
  NDBRIDGE_KEEP_LOOP_ROLLED
  for (; i < count; ++i) {
    const auto v = ReduceBlocks<1, 128>(
        d, reinterpret_cast<const char*>(x + 32 * i), pick);
    out[i] =
        hn::GetLane(kLargest ? hn::MaxOfLanes(d, v) : hn::MinOfLanes(d, v));
  }
}

HWY_INLINE uint16_t NarrowHalf(float value) {
#if NDBRIDGE_CONVERTS_HALF
  const hn::CappedTag<float, 4> wide;
  const hn::Rebind<hwy::float16_t, decltype(wide)> half;
  return hn::GetLane(hn::BitCast(hn::Rebind<uint16_t, decltype(wide)>(),
                                 hn::DemoteTo(half, hn::Set(wide, value))));
#else
  uint16_t code = 0;
  Encode<DType::kFloat16>(reinterpret_cast<char*>(&value),
                          reinterpret_cast<char*>(&code), 1, {});
  return code;
#endif
}

// Returns whether it is finite.
HWY_INLINE bool StoreHalf(float value, NewBytes out) {
  const uint16_t half = NarrowHalf(value);
  Out<uint16_t>(reinterpret_cast<char*>(out))->value = half;
  return (half & 0x7C00) != 0x7C00;
}

// The same for the `count` values of a batch, into blocks that are `pitch`
// apart.
HWY_INLINE bool StoreHalves(const float* values, size_t count, NewBytes out,
                            size_t pitch) {
  uint16_t halves[kBatch];
  CodecOf<DType::kFloat16>().encode(reinterpret_cast<const char*>(values),
                                    reinterpret_cast<char*>(halves), count, {});
  uint16_t largest = 0;
  for (size_t i = 0; i < count; ++i)
    largest = std::max<uint16_t>(largest, halves[i] & 0x7FFF);
  NDBRIDGE_UNROLL(4)
  for (size_t i = 0; i < count; ++i)
    Out<uint16_t>(reinterpret_cast<char*>(out + i * pitch))->value = halves[i];
  return largest < 0x7C00;
}

// A scale too small for this is 0 as a float16, so its codes do not matter.
HWY_INLINE float Reciprocal(float scale) {
  return std::abs(scale) > 0x1p-128F ? 1 / scale : 0;
}

HWY_INLINE int32_t RoundAway(float x) {
  return static_cast<int32_t>(x + std::copysign(0.49999997F, x));
}

constexpr auto kBitAt = [] {
  std::array<int32_t, 32> bits = {};
  for (int i = 0; i < 32; ++i) bits[i] = static_cast<int32_t>(1U << i);
  return bits;
}();

// The reverse of SplitNibbles, and for five bits of JoinFiveBits.
template <int kBits, class Code>
HWY_INLINE void StoreCodes(Floats x, NewBytes out, Code code) {
  int32_t pairs[16];
  int32_t fifths = 0;
  NDBRIDGE_KEEP_LOOP_ROLLED
  for (int i = 0; i < 16; ++i) {
    const int32_t low = code(x[i]);
    const int32_t high = code(x[16 + i]);
    pairs[i] = (kBits == 5 ? low & 15 : low) | high << 4;
    if constexpr (kBits == 5) {
      fifths |= (low > 15 ? kBitAt[i] : 0) | (high > 15 ? kBitAt[16 + i] : 0);
    }
  }
  auto* bytes = reinterpret_cast<char*>(out);
  if constexpr (kBits == 5)
    Out<int32_t>(std::exchange(bytes, bytes + 4))->value = fifths;
  if constexpr (kFloatLanes >= 8) {
    PutLowBytes<16 / kFloatLanes>(
        [&](size_t k)
            HWY_ATTR { return hn::LoadU(DI32(), pairs + k * kFloatLanes); },
        bytes);
  } else {
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 16; ++i) bytes[i] = static_cast<char>(pairs[i]);
  }
}

// The first value of the largest magnitude gets the lowest code.
template <int kBits>
struct CentredEncoder {
  static constexpr int kHalf = 1 << (kBits - 1);

  HWY_INLINE bool Measure(Floats x, size_t count, NewBytes out, size_t pitch) {
    int32_t above[kBatch];
    uint32_t last[kBatch];
    ReduceBatch<true>(x, count, above);
    ReduceBatch<true>(x, count, last);
    const auto extremes = [&](size_t i) HWY_ATTR {
      return Extremes{
          std::max(above[i], 0),
          static_cast<int32_t>(std::max(last[i], 0x80000000) & INT32_MAX)};
    };
    float scales[kBatch];
    int32_t ties = 0;
    for (size_t i = 0; i < count; ++i) {
      const Extremes own = extremes(i);
      scales[i] = (own.below > own.above ? -own.top() : own.top()) / -kHalf;
      ties |= own.above == own.below ? 1 : 0;
    }
    for (size_t i = 0; ties != 0 && i < count; ++i) {
      const Extremes own = extremes(i);
      if (own.above != own.below) continue;
      const float* first = x + 32 * i;
      while (first != x + 32 * i + 31 && std::abs(*first) != own.top()) ++first;
      scales[i] = own.finite() ? *first / -kHalf : own.top();
    }
    for (size_t i = 0; i < count; ++i) factors[i] = Reciprocal(scales[i]);
    return StoreHalves(scales, count, out, pitch);
  }

  HWY_INLINE void Round(size_t i, Floats x, NewBytes out) const {
    StoreCodes<kBits>(x, out + 2, [own = factors[i]](float v) HWY_ATTR {
      return std::min(static_cast<int32_t>(v * own + (kHalf + 0.5F)),
                      2 * kHalf - 1);
    });
  }

  float factors[kBatch];
};

template <int kBits>
struct RangeEncoder {
  static constexpr int kTop = (1 << kBits) - 1;

  HWY_INLINE bool Measure(Floats x, size_t count, NewBytes out, size_t pitch) {
    int32_t high[kBatch];
    int32_t low[kBatch];
    uint32_t last[kBatch];
    ReduceBatch<true>(x, count, high);
    ReduceBatch<false>(x, count, low);
    ReduceBatch<true>(x, count, last);
    float scales[kBatch];
    for (size_t i = 0; i < count; ++i) {
      // If all values have one sign, `low` is the one that is nearest to zero.
      const int32_t nearest = low[i];
      const auto negative = static_cast<int32_t>(last[i]);
      const int32_t positive = high[i];
      least[i] = std::bit_cast<float>(negative < 0 ? negative : nearest);
      const auto most =
          std::bit_cast<float>(positive >= 0 ? positive : nearest);
      scales[i] = (most - least[i]) / kTop;
      factors[i] = Reciprocal(scales[i]);
    }
    return StoreHalves(scales, count, out, pitch) &&
           StoreHalves(least, count, out + 2, pitch);
  }

  HWY_INLINE void Round(size_t i, Floats x, NewBytes out) const {
    StoreCodes<kBits>(x, out + 4,
                      [low = least[i], own = factors[i]](float v) HWY_ATTR {
                        const float raised = (v - low) * own + 0.5F;
                        return std::min(static_cast<int32_t>(raised), kTop);
                      });
  }

  float least[kBatch];
  float factors[kBatch];
};

// Makes an encoder of one whose Measure and Round take a single block.
template <class Single, size_t kValues = 32>
struct OneByOne {
  HWY_INLINE bool Measure(Floats x, size_t count, NewBytes out, size_t pitch) {
    for (size_t i = 0; i < count; ++i) {
      if (!each[i].Measure(x + i * kValues, out + i * pitch)) return false;
    }
    return true;
  }

  HWY_INLINE void Round(size_t i, Floats x, NewBytes out) const {
    each[i].Round(x, out);
  }

  Single each[kBatch];
};

struct ByteEncoder {
  HWY_INLINE bool Measure(Floats x, NewBytes out) {
    const float scale = TopOf(x, kFixed<32>) / 127;
    factor = Reciprocal(scale);
    return StoreHalf(scale, out);
  }

  HWY_INLINE void Round(Floats x, NewBytes out) const {
    const float own = factor;
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 32; ++i) out[2 + i] = RoundAway(x[i] * own);
  }

  float factor;
};

// The reverse of SplitThirds. The fraction is rounded up.
template <int kCount, int kDigits>
HWY_INLINE void JoinThirds(const uint8_t* HWY_RESTRICT codes, NewBytes out) {
  NDBRIDGE_KEEP_LOOP_ROLLED
  for (int i = 0; i < kCount; ++i) {
    uint16_t number = 0;
    for (int digit = 0; digit < 5; ++digit)
      number = 3 * number + (digit < kDigits ? codes[kCount * digit + i] : 0);
    out[i] = static_cast<uint16_t>(number * 256 + 242) / 243;
  }
}

template <bool kBaseThree>
struct TernaryEncoder {
  HWY_INLINE bool Measure(Floats x, NewBytes out) {
    const float scale = TopOf(x, kFixed<256>);
    factor = Reciprocal(scale);
    return StoreHalf(scale, out + (kBaseThree ? 52 : 64));
  }

  HWY_INLINE void Round(Floats x, NewBytes out) const {
    uint8_t codes[256];
    for (int i = 0; i < 256; ++i) codes[i] = RoundAway(x[i] * factor) + 1;
    if constexpr (kBaseThree) {
      JoinThirds<32, 5>(codes, out);
      JoinThirds<16, 5>(codes + 160, out + 32);
      JoinThirds<4, 4>(codes + 240, out + 48);
    } else {
      for (int half = 0; half < 2; ++half) {
        const uint8_t* in = codes + 128 * half;
        NDBRIDGE_KEEP_LOOP_ROLLED
        for (int i = 0; i < 32; ++i) {
          out[32 * half + i] =
              in[i] | in[32 + i] << 2 | in[64 + i] << 4 | in[96 + i] << 6;
        }
      }
    }
  }

  float factor;
};

// Unlike the OCP's rule, a tie goes towards zero, and zero has no sign.
struct Fp4Encoder {
  HWY_INLINE bool Measure(Floats x, NewBytes out) {
    const float top = TopOf(x, kFixed<32>);
    const auto bits = std::bit_cast<int32_t>(top);
    if (bits >= kInfinity) return false;
    int32_t exponent = bits >> 23;
    // ggml takes a float's logarithm, which rounds up just below a power of
    // two.
    if ((bits & 0x7FFFFF) > 0x7FFF00 && exponent != 0) {
      [[unlikely]] exponent =
          127 + static_cast<int32_t>(
                    std::floor(static_cast<float>(std::log2(double{top}))));
    }
    out[0] = std::max(exponent - 2, 0);
    factor = std::bit_cast<float>((254 - out[0]) << 23);
    return true;
  }

  HWY_INLINE void Round(Floats x, NewBytes out) const {
    StoreCodes<4>(x, out + 1, [own = factor](float v) HWY_ATTR {
      const float size = std::abs(v) * own;
      int32_t code = 0;
      for (const float tie : {0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5.0F})
        code += size > tie ? 1 : 0;
      return code | (v * own < -0.25F ? 8 : 0);
    });
  }

  float factor;
};

template <Gguf kLayout>
auto EncoderOf() {
  if constexpr (kLayout == Gguf::kQ40 || kLayout == Gguf::kQ50) {
    return CentredEncoder<kLayout == Gguf::kQ40 ? 4 : 5>();
  } else if constexpr (kLayout == Gguf::kQ41 || kLayout == Gguf::kQ51) {
    return RangeEncoder<kLayout == Gguf::kQ41 ? 4 : 5>();
  } else if constexpr (kLayout == Gguf::kTq1 || kLayout == Gguf::kTq2) {
    return OneByOne<TernaryEncoder<kLayout == Gguf::kTq1>, 256>();
  } else if constexpr (kLayout == Gguf::kMxfp4) {
    return OneByOne<Fp4Encoder>();
  } else {
    static_assert(kLayout == Gguf::kQ80, "this layout has no encoder");
    return OneByOne<ByteEncoder>();
  }
}

// A scale takes long to come, so many blocks are measured before any is
// rounded.
template <size_t kRow>
bool EncodeGguf(const float* floats, size_t count, char* blocks) {
  constexpr BlockFormat kFormat = kBlockFormats[kRow];
  decltype(EncoderOf<kFormat.gguf>()) encoder;
  for (size_t first = 0; first < count; first += kBatch) {
    const size_t n = std::min(kBatch, count - first);
    const float* x = floats + first * kFormat.values;
    auto* out = reinterpret_cast<uint8_t*>(blocks) + first * kFormat.bytes;
    if (!encoder.Measure(x, n, out, kFormat.bytes)) return false;
    for (size_t i = 0; i < n; ++i) {
      Prefetch<4 * kFormat.values>(
          reinterpret_cast<const char*>(x + i * kFormat.values) + 2048);
      encoder.Round(i, x + i * kFormat.values, out + i * kFormat.bytes);
    }
  }
  return true;
}

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
