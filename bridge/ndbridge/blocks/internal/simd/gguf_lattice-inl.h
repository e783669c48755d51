// The layouts of ggml's lattice formats, IQ1 to IQ3. A block of 256 values has
// an index into a grid for every eight or four, and then changes their signs or
// shifts them. No product here is rounded, so its order changes no bit.

#if defined(NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_LATTICE_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_LATTICE_INL_H_
#undef NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_LATTICE_INL_H_
#else
#define NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_LATTICE_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "ndbridge/blocks/internal/formats.h"
#include "ndbridge/blocks/internal/gguf_grids.h"
#include "ndbridge/blocks/internal/simd/gguf_decode-inl.h"
#include "ndbridge/convert/internal/simd/vectors-inl.h"
#include "ndbridge/platform/internal/compiler.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

// A scale is an odd multiple of its block's factor.
HWY_INLINE float OddMultiple(float factor, uint32_t field) {
  return factor * static_cast<float>(static_cast<int32_t>(2 * field + 1));
}

// Sets the scales from the eight nibbles of a word, each `kRepeats` times.
template <int kRepeats>
HWY_INLINE void ScaleByNibbles(float factor, Bytes in,
                               float* HWY_RESTRICT out) {
  const auto word = LoadAt<uint32_t>(in);
  NDBRIDGE_KEEP_LOOP_ROLLED
  for (int i = 0; i < 8 * kRepeats; ++i)
    out[i] = OddMultiple(factor, word >> i / kRepeats * 4 & 15);
}

// Makes the top bit of each byte, which is 0, the parity of the other seven.
HWY_INLINE uint32_t WithParity(uint32_t signs) {
  uint32_t sums = signs ^ signs << 4;
  sums ^= sums << 2;
  sums ^= sums << 1;
  return signs | (sums & 0x80808080);
}

// Reads the top half or the whole of eight Words. That has four times seven
// signs, and then the scale of those 32 values.
template <class Word>
HWY_INLINE void SplitSignsAndScales(float factor, Bytes in,
                                    uint32_t* HWY_RESTRICT signs,
                                    float* HWY_RESTRICT scales) {
  NDBRIDGE_KEEP_LOOP_ROLLED
  for (int i = 0; i < 8; ++i) {
    const auto word = static_cast<uint32_t>(
        LoadAt<Word>(in + sizeof(Word) * i) >> 8 * (sizeof(Word) - 4));
    signs[i] = WithParity((word & 0x7F) | (word << 1 & 0x7F00) |
                          (word << 2 & 0x7F0000) | (word << 3 & 0x7F000000));
    SetPair(scales + 2 * i, OddMultiple(factor, word >> 28));
  }
}

// Joins the low bytes of `kCount` indices with their `kBits` high bits. Each
// 16-bit word of `high` has `kPerWord` fields of those, `kStep` bits apart.
template <int kCount, int kBits, int kPerWord, int kStep = 16 / kPerWord>
HWY_INLINE std::array<uint16_t, kCount> JoinIndices(Bytes low, Bytes high) {
  std::array<uint16_t, kCount> indices;
  constexpr uint16_t kMask = ((1 << kBits) - 1) << 8;
#if HWY_MAX_BYTES >= 32
  // Each lane takes its word, and a product moves its field to the top.
  struct Lanes {
    uint16_t bytes[16];
    uint16_t factors[16];
  };
  static constexpr Lanes kLanes = [] {
    Lanes lanes = {};
    for (int i = 0; i < 16; ++i) {
      lanes.bytes[i] = 0x0100 + i / kPerWord * 0x0202;
      lanes.factors[i] = 1 << (16 - kBits - i % kPerWord * kStep);
    }
    return lanes;
  }();
  const hn::FixedTag<uint16_t, 16> d;
  NDBRIDGE_UNROLL(4)
  for (int i = 0; i < kCount; i += 16) {
    const auto words = hn::TableLookupBytes(
        hn::Set(BlockQuads(), LoadAt<uint64_t>(high + i / kPerWord * 2)),
        hn::LoadU(d, kLanes.bytes));
    const auto fields =
        hn::ShiftRight<8 - kBits>(hn::Mul(words, hn::LoadU(d, kLanes.factors)));
    hn::StoreU(
        hn::OrAnd(hn::PromoteTo(d, hn::LoadU(hn::Half<BlockBytes>(), low + i)),
                  fields, hn::Set(d, kMask)),
        d, indices.data() + i);
  }
  NDBRIDGE_KEEP_IN_MEMORY(indices);
#else
  for (int i = 0; i < kCount; i += kPerWord) {
    const uint32_t word = LoadAt<uint16_t>(high + i / kPerWord * 2) << 8;
    for (int k = 0; k < kPerWord; ++k)
      indices[i + k] = low[i + k] | (word >> k * kStep & kMask);
  }
#endif
  return indices;
}

// In what follows, `point(i)` is a block's point number `i`.

#if HWY_MAX_BYTES >= 32
// Eight codes from number `8 * i` on, four times over.
template <class Points>
HWY_INLINE hn::Vec<BlockQuads> EightAt(Points point, int i) {
  if constexpr (sizeof point(0) == 8) {
    return hn::Set(BlockQuads(), point(i));
  } else {
    const BlockWords d;
    return hn::BitCast(BlockQuads(), hn::OddEven(hn::Set(d, point(2 * i + 1)),
                                                 hn::Set(d, point(2 * i))));
  }
}

// 32 codes from number `32 * k` on. Broadcasts and blends are faster than a
// gather, which on some processors is very slow.
template <class Points>
HWY_INLINE hn::Vec<BlockBytes> CodesAt(Points point, int k) {
  return hn::BitCast(
      BlockBytes(),
      hn::ConcatUpperLower(
          BlockQuads(),
          hn::OddEven(EightAt(point, 4 * k + 3), EightAt(point, 4 * k + 2)),
          hn::OddEven(EightAt(point, 4 * k + 1), EightAt(point, 4 * k))));
}
#else
template <class Points>
HWY_INLINE uint64_t EightAt(Points point, int i) {
  if constexpr (sizeof point(0) == 8) {
    return point(i);
  } else {
    return point(2 * i) | uint64_t{point(2 * i + 1)} << 32;
  }
}
#endif

// Stores a block's codes, negated where their bit of `signs` is set.
template <int kCount = 256, class Points>
HWY_INLINE void PutSigned(Points point, const void* signs,
                          uint8_t* HWY_RESTRICT out) {
  const auto* bits = static_cast<const uint8_t*>(signs);
#if HWY_MAX_BYTES >= 32
  const BlockBytes d;
  NDBRIDGE_UNROLL(2)
  for (int k = 0; k < kCount / 32; ++k) {
    const auto codes = CodesAt(point, k);
    hn::StoreU(hn::IfThenElse(hn::LoadMaskBits(d, bits + 4 * k),
                              hn::Sub(hn::Zero(d), codes), codes),
               d, out + 32 * k);
  }
#else
  NDBRIDGE_KEEP_LOOP_ROLLED
  for (int i = 0; i < kCount / 8; ++i) {
    NDBRIDGE_KEEP_LOOP_SCALAR();
    // No code is 0, so the sum carries nothing into the next byte.
    const uint64_t ones = kSpreadBits[bits[i]];
    Out<uint64_t>(reinterpret_cast<char*>(out))[i].value =
        (EightAt(point, i) ^ ones * 255) + ones;
  }
#endif
}

// Stores the codes of IQ1. Every 32 have a 16-bit word. Where that has bit
// `bits[i]`, the i-th eight of them are lowered by an eighth instead of raised.
HWY_INLINE void PutShifted(const GgufGrids& grids,
                           const std::array<uint16_t, 32>& indices, Bytes words,
                           const uint64_t (&bits)[4],
                           uint8_t* HWY_RESTRICT out) {
  constexpr uint64_t kTwos = 0x0202020202020202;
  NDBRIDGE_UNROLL(2)
  for (int k = 0; k < 8; ++k) {
    const auto point = [&](int i) { return grids.iq1[indices[i]]; };
    const auto word = LoadAt<uint16_t>(words + 2 * k);
#if HWY_MAX_BYTES >= 32
    const BlockQuads d;
    const auto lowered =
        hn::TestBit(hn::BitCast(d, hn::Set(hn::FixedTag<uint16_t, 16>(), word)),
                    hn::LoadU(d, bits));
    const auto less = hn::IfThenElseZero(lowered, hn::Set(d, kTwos));
    hn::StoreU(hn::Sub(CodesAt(point, k), hn::BitCast(BlockBytes(), less)),
               BlockBytes(), out + 32 * k);
#else
    // With its top bit turned over, no code borrows from the next.
    constexpr uint64_t kTops = 0x8080808080808080;
    for (int i = 0; i < 4; ++i) {
      const uint64_t less = kTwos * ((word & bits[i]) != 0 ? 1 : 0);
      Out<uint64_t>(reinterpret_cast<char*>(out))[4 * k + i].value =
          ((point(4 * k + i) ^ kTops) - less) ^ kTops;
    }
#endif
  }
}

struct LatticeLayout : PlainLayout {
  const GgufGrids& grids = GgufGrids::Get();
};

// A factor, and the low bytes of 32 indices. Then every 32 values have a word
// with four times three high bits, three bits of scale, and their shift.
template <>
struct Layout<Gguf::kIq1S> : LatticeLayout {
  HWY_INLINE void Unpack(Bytes in, Unpacked out) const {
    const auto indices = JoinIndices<32, 3, 4, 3>(in + 2, in + 34);
    const float factor = HalfAt(in) / 8;
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 8; ++i) {
      SetPair(out.scales + 2 * i,
              OddMultiple(factor, LoadAt<uint16_t>(in + 34 + 2 * i) >> 12 & 7));
    }
    static constexpr uint64_t kShifts[] = {0x8000, 0x8000, 0x8000, 0x8000};
    PutShifted(grids, indices, in + 34, kShifts, out.codes);
  }
};

// The low bytes of 32 indices, and for each a nibble with its high bits and its
// shift. Then four words each have four scales, and a nibble of the factor.
template <>
struct Layout<Gguf::kIq1M> : LatticeLayout {
  HWY_INLINE void Unpack(Bytes in, Unpacked out) const {
    const auto indices = JoinIndices<32, 3, 4>(in, in + 32);
    const auto words = LoadAt<uint64_t>(in + 48);
    // The product gathers the four nibbles at the top.
    const float factor =
        WidenHalf((words >> 12 & 0x000F000F000F000F) * 0x0001001001001000 >>
                  48) /
        8;
    for (int half = 0; half < 2; ++half) {
      const auto two = static_cast<uint32_t>(words >> 32 * half);
      NDBRIDGE_KEEP_LOOP_ROLLED
      for (int i = 0; i < 8; ++i) {
        out.scales[8 * half + i] =
            OddMultiple(factor, two >> (3 * i + (i & 4)) & 7);
      }
    }
    static constexpr uint64_t kShifts[] = {0x8, 0x80, 0x800, 0x8000};
    PutShifted(grids, indices, in + 32, kShifts, out.codes);
  }
};

// A factor. Then every 32 values have four indices, and their signs and scale.
template <>
struct Layout<Gguf::kIq2Xxs> : LatticeLayout {
  HWY_INLINE void Unpack(Bytes in, Unpacked out) const {
    uint32_t signs[8];
    SplitSignsAndScales<uint64_t>(HalfAt(in) / 8, in + 2, signs, out.scales);
    NDBRIDGE_KEEP_IN_MEMORY(signs);
    PutSigned([&](int i) { return grids.iq2_xxs[in[2 + i + (i & ~3)]]; }, signs,
              out.codes);
  }
};

// A factor, 32 words with an index of nine bits and seven signs, and 16 scales.
template <>
struct Layout<Gguf::kIq2Xs> : LatticeLayout {
  HWY_INLINE void Unpack(Bytes in, Unpacked out) const {
    uint8_t sevens[32];
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 32; ++i)
      sevens[i] = LoadAt<uint16_t>(in + 2 + 2 * i) >> 9;
    uint32_t signs[8];
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 8; ++i)
      signs[i] = WithParity(LoadAt<uint32_t>(sevens + 4 * i));
    NDBRIDGE_KEEP_IN_MEMORY(signs);
    for (int half = 0; half < 2; ++half) {
      ScaleByNibbles<1>(HalfAt(in) / 8, in + 66 + 4 * half,
                        out.scales + 8 * half);
    }
    PutSigned(
        [&](int i) {
          return grids.iq2_xs[LoadAt<uint16_t>(in + 2 + 2 * i) & 511];
        },
        signs, out.codes);
  }
};

// A factor, the low bytes of 32 indices, 256 signs, the indices' two high bits,
// and 16 scales.
template <>
struct Layout<Gguf::kIq2S> : LatticeLayout {
  HWY_INLINE void Unpack(Bytes in, Unpacked out) const {
    const auto indices = JoinIndices<32, 2, 8>(in + 2, in + 66);
    for (int half = 0; half < 2; ++half) {
      ScaleByNibbles<1>(HalfAt(in) / 8, in + 74 + 4 * half,
                        out.scales + 8 * half);
    }
    PutSigned([&](int i) { return grids.iq2_s[indices[i]]; }, in + 34,
              out.codes);
  }
};

// A factor, 64 indices, and the signs and scale of every 32 values.
template <>
struct Layout<Gguf::kIq3Xxs> : LatticeLayout {
  HWY_INLINE void Unpack(Bytes in, Unpacked out) const {
    uint32_t signs[8];
    SplitSignsAndScales<uint32_t>(HalfAt(in) / 4, in + 66, signs, out.scales);
    NDBRIDGE_KEEP_IN_MEMORY(signs);
    PutSigned([&](int i) { return grids.iq3_xxs[in[2 + i]]; }, signs,
              out.codes);
  }
};

// A factor, the low bytes of 64 indices, their ninth bits, 256 signs, and eight
// scales.
template <>
struct Layout<Gguf::kIq3S> : LatticeLayout {
  HWY_INLINE void Unpack(Bytes in, Unpacked out) const {
    const auto indices = JoinIndices<64, 1, 16>(in + 2, in + 66);
    ScaleByNibbles<2>(HalfAt(in), in + 106, out.scales);
    PutSigned([&](int i) { return grids.iq3_s[indices[i]]; }, in + 74,
              out.codes);
  }
};

// A factor and 128 bits, of which a 1 stands for 1, and a 0 for -1.
template <>
struct Layout<Gguf::kQ10> : PlainLayout {
  static HWY_INLINE void Unpack(Bytes in, Unpacked out) {
    std::fill_n(out.scales, 8, HalfAt(in));
    PutSigned<128>([](int /*i*/) { return ~uint64_t{0}; }, in + 2, out.codes);
  }
};

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
