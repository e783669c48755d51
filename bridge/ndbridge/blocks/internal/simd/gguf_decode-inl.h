// ggml's layouts. Each struct turns one block into a byte for each value, and a
// scale and perhaps an offset for every 16 of them.

#if defined(NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_DECODE_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_DECODE_INL_H_
#undef NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_DECODE_INL_H_
#else
#define NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_DECODE_INL_H_
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "ndbridge/blocks/internal/block_loops.h"
#include "ndbridge/blocks/internal/formats.h"
#include "ndbridge/convert/internal/simd/floats-inl.h"
#include "ndbridge/convert/internal/simd/vectors-inl.h"
#include "ndbridge/platform/internal/compiler.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

using Bytes = const uint8_t* HWY_RESTRICT;

struct Unpacked {
  uint8_t* HWY_RESTRICT codes;
  float* HWY_RESTRICT scales;
  float* HWY_RESTRICT offsets;
};

template <class T>
HWY_INLINE T LoadAt(const uint8_t* data) {
  return In<T>(reinterpret_cast<const char*>(data))->value;
}

HWY_INLINE float WidenHalf(uint16_t code) {
#if NDBRIDGE_CONVERTS_HALF
  const hn::CappedTag<float, 4> wide;
  const hn::Rebind<hwy::float16_t, decltype(wide)> half;
  const auto codes = hn::Set(hn::Rebind<uint16_t, decltype(wide)>(), code);
  return hn::GetLane(hn::PromoteTo(wide, hn::BitCast(half, codes)));
#else
  const uint32_t shifted = (code & 0x7FFFU) << 13;
  const uint32_t sign = (code & 0x8000U) << 16;
  if (shifted >= 0x7C00U << 13)
    return std::bit_cast<float>(shifted | kInfinity | sign);
  // A subnormal is made as a difference, since multiplying one is slow.
  const bool tiny = shifted < 1U << 23;
  const auto rebiased =
      std::bit_cast<float>(shifted + ((tiny ? 113U : 112U) << 23));
  return std::bit_cast<float>(
      std::bit_cast<uint32_t>(rebiased - (tiny ? 0x1p-14F : 0)) | sign);
#endif
}

HWY_INLINE float HalfAt(Bytes data) {
  return WidenHalf(LoadAt<uint16_t>(data));
}

// Sets the scale of 32 values.
HWY_INLINE void SetPair(float* pair, float value) { pair[0] = pair[1] = value; }

// Reads a float16 scale and minimum, and sets the scale and offset of 32
// values.
HWY_INLINE void SetPairs(Bytes in, Unpacked out) {
#if NDBRIDGE_CONVERTS_HALF
  const hn::CappedTag<float, 4> d;
  const hn::Half<decltype(d)> half;
  const uint32_t halves = LoadAt<uint32_t>(in) ^ 0x80000000;
  const auto codes = hn::Set(hn::CappedTag<uint32_t, 2>(), halves);
  const auto both = hn::PromoteTo(
      d, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(d)>(), codes));
  const auto pairs = hn::InterleaveLower(d, both, both);
  hn::StoreU(hn::LowerHalf(half, pairs), half, out.scales);
  hn::StoreU(hn::UpperHalf(half, pairs), half, out.offsets);
#else
  SetPair(out.scales, HalfAt(in));
  SetPair(out.offsets, -HalfAt(in + 2));
#endif
}

#if HWY_MAX_BYTES >= 32
// One block of 32 codes, in vectors of several lane types.
using BlockBytes = hn::FixedTag<uint8_t, 32>;
using BlockWords = hn::FixedTag<uint32_t, 8>;

// The low nibbles of 16 bytes, and then their high ones.
HWY_INLINE hn::Vec<BlockBytes> NibblesAt(Bytes in) {
  const BlockBytes d;
  const auto half =
      Get(hn::Half<BlockWords>(), reinterpret_cast<const char*>(in));
  alignas(32) static constexpr uint32_t kShifts[] = {0, 0, 0, 0, 4, 4, 4, 4};
  return hn::And(hn::BitCast(d, hn::Shr(hn::Combine(BlockWords(), half, half),
                                        hn::Load(BlockWords(), kShifts))),
                 hn::Set(d, 15));
}
#endif

// The low nibbles of `kCount` bytes, and then their high ones, each less
// `kLess`.
template <int kCount, int kLess = 0>
HWY_INLINE void SplitNibbles(Bytes in, uint8_t* HWY_RESTRICT out) {
#if HWY_MAX_BYTES >= 32
  if constexpr (kCount == 16) {
    const BlockBytes d;
    return hn::StoreU(hn::Sub(NibblesAt(in), hn::Set(d, kLess)), d, out);
  }
#endif
  NDBRIDGE_KEEP_LOOP_ROLLED
  for (int i = 0; i < kCount; ++i) {
    out[i] = (in[i] & 15) - kLess;
    out[kCount + i] = (in[i] >> 4) - kLess;
  }
}

// The four pairs of bits of 32 bytes, lowest first, twice over.
template <int kLess = 0>
HWY_INLINE void SplitPairs(Bytes in, uint8_t* HWY_RESTRICT out) {
  for (int half = 0; half < 2; ++half, in += 32, out += 128) {
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 32; ++i) {
      for (int pair = 0; pair < 4; ++pair)
        out[32 * pair + i] = (in[i] >> 2 * pair & 3) - kLess;
    }
  }
}

// Each bit of a byte as the lowest bit of a byte of its own.
[[maybe_unused]] constexpr auto kSpreadBits = [] {
  std::array<uint64_t, 256> table = {};
  for (uint64_t byte = 0; byte < 256; ++byte) {
    for (int bit = 0; bit < 8; ++bit)
      table[byte] |= (byte >> bit & 1) << 8 * bit;
  }
  return table;
}();

// Four bytes of fifth bits, and 16 of nibbles. `kSigned` takes 16 off.
template <bool kSigned>
HWY_INLINE void JoinFiveBits(Bytes in, uint8_t* HWY_RESTRICT out) {
#if HWY_MAX_BYTES >= 32
  const BlockBytes d;
  const hn::FixedTag<uint64_t, 4> quads;
  alignas(32) static constexpr uint64_t kEighths[] = {
      0, 0x0101010101010101, 0x0202020202020202, 0x0303030303030303};
  const auto spread = hn::TableLookupBytes(
      hn::BitCast(d, hn::Set(BlockWords(), LoadAt<uint32_t>(in))),
      hn::BitCast(d, hn::Load(quads, kEighths)));
  const auto bit = hn::BitCast(d, hn::Set(quads, 0x8040201008040201));
  const auto raised = hn::Eq(hn::And(spread, bit), kSigned ? hn::Zero(d) : bit);
  hn::StoreU(
      hn::Or(NibblesAt(in + 4),
             hn::IfThenElseZero(raised, hn::Set(d, kSigned ? 0xF0 : 0x10))),
      d, out);
#else
  constexpr uint64_t kLow = 0x0F0F0F0F0F0F0F0F;
  for (int i = 0; i < 4; ++i) {
    const uint64_t low =
        LoadAt<uint64_t>(in + 4 + i % 2 * 8) >> i / 2 * 4 & kLow;
    const uint64_t high =
        kSigned ? kSpreadBits[in[i] ^ 255] * 0xF0 : kSpreadBits[in[i]] << 4;
    Out<uint64_t>(reinterpret_cast<char*>(out))[i].value = low | high;
  }
#endif
}

// What most layouts are like.
struct PlainLayout {
  static constexpr Codes::Form kForm = Codes::kScale;
};
struct OffsetLayout : PlainLayout {
  static constexpr Codes::Form kForm = Codes::kOffsetLast;
};
struct UnevenLayout : PlainLayout {
  alignas(16) static constexpr int8_t kTable[] = {
      -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
};
// ggml doubles the values of e2m1, and halves the scales.
struct Fp4Layout : PlainLayout {
  alignas(16) static constexpr int8_t kTable[] = {
      0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
};

template <Gguf kLayout>
struct Layout;

template <>
struct Layout<Gguf::kQ40> : PlainLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    SetPair(out.scales, HalfAt(in));
    SplitNibbles<16, 8>(in + 2, out.codes);
  }
};

template <>
struct Layout<Gguf::kQ41> : OffsetLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    SetPairs(in, out);
    SplitNibbles<16>(in + 4, out.codes);
  }
};

template <>
struct Layout<Gguf::kQ50> : PlainLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    SetPair(out.scales, HalfAt(in));
    JoinFiveBits<true>(in + 2, out.codes);
  }
};

template <>
struct Layout<Gguf::kQ51> : OffsetLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    SetPairs(in, out);
    JoinFiveBits<false>(in + 4, out.codes);
  }
};

template <>
struct Layout<Gguf::kQ80> : PlainLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    SetPair(out.scales, HalfAt(in));
    std::memcpy(out.codes, in + 2, 32);
  }
};

// A factor and 128 bits, of which a 1 stands for 1, and a 0 for -1.
template <>
struct Layout<Gguf::kQ10> : PlainLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    std::fill_n(out.scales, 8, HalfAt(in));
#if HWY_TARGET != HWY_SCALAR
    const hn::CappedTag<uint8_t, 32> d;
    using Bits = hwy::UnsignedFromSize<hn::MaxLanes(d) / 8>;
    for (size_t i = 0; i < 128; i += hn::MaxLanes(d)) {
      const uint64_t bits = LoadAt<Bits>(in + 2 + i / 8);
      const auto ones =
          hn::LoadMaskBits(d, reinterpret_cast<const uint8_t*>(&bits));
      hn::StoreU(hn::IfThenElse(ones, hn::Set(d, 1), hn::Set(d, 255)), d,
                 out.codes + i);
    }
#else
    auto* codes = Out<uint64_t>(reinterpret_cast<char*>(out.codes));
    for (int i = 0; i < 16; ++i)
      codes[i].value = ~(kSpreadBits[in[2 + i]] * 0xFE);
#endif
  }
};

// 16 bytes of a scale and a minimum each, 64 of codes, and two factors.
template <>
struct Layout<Gguf::kQ2K> : OffsetLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    const float scale = HalfAt(in + 80);
    const float offset = HalfAt(in + 82);
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 16; ++i) {
      out.scales[i] = scale * static_cast<float>(in[i] & 15);
      out.offsets[i] = offset * static_cast<float>(in[i] >> 4);
    }
    SplitPairs(in + 16, out.codes);
  }
};

// The factor times each of 16 signed bytes.
HWY_INLINE void ScaleSixteen(float factor, Bytes in, float* HWY_RESTRICT out,
                             int less = 0) {
  NDBRIDGE_KEEP_LOOP_ROLLED
  for (int i = 0; i < 16; ++i)
    out[i] = factor * static_cast<float>(static_cast<int8_t>(in[i]) - less);
}

// 32 bytes of third bits, 64 of low bits, 12 of six-bit scales, and a factor.
template <>
struct Layout<Gguf::kQ3K> : PlainLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    uint32_t scales[4];
    const auto high = LoadAt<uint32_t>(in + 104);
    for (int i = 0; i < 4; ++i) {
      scales[i] =
          (LoadAt<uint32_t>(in + 96 + i % 2 * 4) >> i / 2 * 4 & 0x0F0F0F0F) |
          (high >> 2 * i & 0x03030303) << 4;
    }
    ScaleSixteen(HalfAt(in + 108), reinterpret_cast<uint8_t*>(scales),
                 out.scales, 32);
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 32; ++i) {
      for (int k = 0; k < 8; ++k) {
        const uint8_t low = in[32 + k / 4 * 32 + i] >> k % 4 * 2 & 3;
        out.codes[32 * k + i] = (in[i] & 1 << k) != 0 ? low : low | 0xFC;
      }
    }
  }
};

// Two factors, and 12 bytes with a six-bit scale and minimum for every 32
// values.
HWY_INLINE void UnpackSixBitPairs(Bytes in, Unpacked out) {
  const auto last = LoadAt<uint32_t>(in + 12);
  for (int side = 0; side < 2; ++side) {
    const auto first = LoadAt<uint32_t>(in + 4 + 4 * side);
    const uint32_t halves[] = {
        first & 0x3F3F3F3F,
        (last >> 4 * side & 0x0F0F0F0F) | (first >> 2 & 0x30303030)};
    const float factor = HalfAt(in + 2 * side);
    float* HWY_RESTRICT products = side == 0 ? out.scales : out.offsets;
    for (int half = 0; half < 2; ++half) {
      NDBRIDGE_KEEP_LOOP_ROLLED
      for (int i = 0; i < 8; ++i) {
        products[8 * half + i] =
            factor * static_cast<float>(
                         static_cast<int32_t>(halves[half] >> i / 2 * 8 & 63));
      }
    }
  }
}

template <>
struct Layout<Gguf::kQ4K> : OffsetLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    UnpackSixBitPairs(in, out);
    for (int k = 0; k < 4; ++k)
      SplitNibbles<32>(in + 16 + 32 * k, out.codes + 64 * k);
  }
};

// The same, with 32 bytes of fifth bits before the nibbles.
template <>
struct Layout<Gguf::kQ5K> : OffsetLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    UnpackSixBitPairs(in, out);
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 32; ++i) {
      for (int k = 0; k < 8; ++k) {
        const uint8_t low = in[48 + k / 2 * 32 + i] >> k % 2 * 4 & 15;
        out.codes[32 * k + i] = (in[16 + i] & 1 << k) != 0 ? low | 16 : low;
      }
    }
  }
};

// 128 bytes of nibbles, 64 of high bits, 16 signed scales, and a factor.
template <>
struct Layout<Gguf::kQ6K> : PlainLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    ScaleSixteen(HalfAt(in + 208), in + 192, out.scales);
    for (int half = 0; half < 2; ++half) {
      NDBRIDGE_KEEP_LOOP_ROLLED
      for (int i = 0; i < 32; ++i) {
        for (int k = 0; k < 4; ++k) {
          const uint8_t low = in[64 * half + k % 2 * 32 + i] >> k / 2 * 4 & 15;
          const uint8_t high = in[128 + 32 * half + i] >> 2 * k & 3;
          out.codes[128 * half + 32 * k + i] = (low | high << 4) - 32;
        }
      }
    }
  }
};

// Each byte is a fraction, whose digits in base 3 are codes `kCount` apart.
template <int kCount, int kDigits = 5>
HWY_INLINE void SplitThirds(Bytes in, uint8_t* HWY_RESTRICT out) {
  NDBRIDGE_KEEP_LOOP_ROLLED
  for (int i = 0; i < kCount; ++i) {
    // Less 128 it compares as a signed byte, and tripling keeps that offset.
    auto rest = static_cast<int8_t>(in[i] ^ 128);
    for (int digit = 0; digit < kDigits; ++digit) {
      out[kCount * digit + i] = (rest > 42 ? 1 : 0) - (rest < -42 ? 1 : 0);
      rest = static_cast<int8_t>(3 * rest);
    }
  }
}

template <>
struct Layout<Gguf::kTq1> : PlainLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    std::fill_n(out.scales, 16, HalfAt(in + 52));
    SplitThirds<32>(in, out.codes);
    SplitThirds<16>(in + 32, out.codes + 160);
    // The last four bytes have four digits each.
    static constexpr uint32_t kPowers[] = {1, 3, 9, 27};
    const auto last = LoadAt<uint32_t>(in + 48);
    uint32_t rests[4];
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 4; ++i) {
      rests[i] = ((last & 0x00FF00FF) * kPowers[i] & 0x00FF00FF) |
                 ((last & 0xFF00FF00) * kPowers[i] & 0xFF00FF00);
    }
    SplitThirds<16, 1>(reinterpret_cast<uint8_t*>(rests), out.codes + 240);
  }
};

template <>
struct Layout<Gguf::kTq2> : PlainLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    std::fill_n(out.scales, 16, HalfAt(in + 64));
    SplitPairs<1>(in, out.codes);
  }
};

template <>
struct Layout<Gguf::kIq4Nl> : UnevenLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    SetPair(out.scales, HalfAt(in));
    SplitNibbles<16>(in + 2, out.codes);
  }
};

// A factor, the high and the low bits of eight six-bit scales, and the nibbles.
template <>
struct Layout<Gguf::kIq4Xs> : UnevenLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    const float factor = HalfAt(in);
    const uint32_t high = LoadAt<uint16_t>(in + 2);
    const auto low = LoadAt<uint32_t>(in + 4);
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 16; ++i) {
      const auto scale = static_cast<int32_t>((low >> i / 2 * 4 & 15) |
                                              (high >> i / 2 * 2 & 3) << 4);
      out.scales[i] = factor * static_cast<float>(scale - 32);
    }
    for (int k = 0; k < 8; ++k)
      SplitNibbles<16>(in + 8 + 16 * k, out.codes + 32 * k);
  }
};

// Half of an e8m0. Unlike the OCP's, ggml's has no NaN.
HWY_INLINE float HalfPower(uint32_t code) {
  return std::bit_cast<float>(code < 2 ? 0x200000U << code : (code - 1) << 23);
}

template <>
struct Layout<Gguf::kMxfp4> : Fp4Layout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    SetPair(out.scales, HalfPower(in[0]));
    SplitNibbles<16>(in + 1, out.codes);
  }
};

// Half of an e4m3, whose sign ggml ignores, and whose one NaN it reads as 0.
constexpr auto kHalfE4M3 = [] {
  std::array<float, 256> table = {};
  for (int code = 0; code < 256; ++code) {
    const int exponent = code >> 3 & 15;
    const int steps =
        exponent == 0 ? code & 7 : (8 + (code & 7)) << (exponent - 1);
    table[code] = code == 0x7F ? 0 : static_cast<float>(steps) / 1024;
  }
  return table;
}();

template <>
struct Layout<Gguf::kNvfp4> : Fp4Layout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    auto* codes = Out<uint64_t>(reinterpret_cast<char*>(out.codes));
    for (int k = 0; k < 4; ++k) {
      out.scales[k] = kHalfE4M3[in[k]];
      // A table reads only the low four bits of a code.
      const auto nibbles = LoadAt<uint64_t>(in + 4 + 8 * k);
      codes[2 * k].value = nibbles;
      codes[2 * k + 1].value = nibbles >> 4;
    }
  }
};

// Replaces each byte with the entry that its low four bits name. `count` is a
// multiple of 32.
HWY_INLINE void LookUpCodes(const int8_t (&table)[16], size_t count,
                            char* codes) {
#if HWY_TARGET == HWY_SCALAR
  for (size_t i = 0; i < count; ++i) codes[i] = table[codes[i] & 15];
#else
  const hn::CappedTag<int8_t, 32> d;
  const auto entries = hn::LoadDup128(d, table);
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    Put(hn::TableLookupBytes(entries,
                             hn::And(Get(d, codes + i), hn::Set(d, 15))),
        d, codes + i);
  }
#endif
}

template <size_t kRow>
Codes::Form UnpackGguf(const char* blocks, size_t count, char* codes,
                       float* scales, float* offsets) {
  constexpr BlockFormat kFormat = kBlockFormats[kRow];
  using Own = Layout<kFormat.gguf>;
  constexpr size_t kScales = kFormat.values / kScaleStep;
  for (size_t i = 0; i < count; ++i) {
    NDBRIDGE_KEEP_LOOP_SCALAR();
    Own::Unpack(reinterpret_cast<const uint8_t*>(blocks) + i * kFormat.bytes,
                {reinterpret_cast<uint8_t*>(codes) + i * kFormat.values,
                 scales + i * kScales, offsets + i * kScales});
  }
  if constexpr (requires { Own::kTable; })
    LookUpCodes(Own::kTable, count * kFormat.values, codes);
  return Own::kForm;
}

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
