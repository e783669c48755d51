// The layouts of ggml's lattice formats, IQ1 to IQ3. A block of 256 values has
// an index into a grid for every eight or four, and flags that negate or lower
// them. No product is rounded, so the order of the factors changes no bit.

#if defined(NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_LATTICE_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_LATTICE_INL_H_
#undef NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_LATTICE_INL_H_
#else
#define NDBRIDGE_BLOCKS_INTERNAL_SIMD_GGUF_LATTICE_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "ndbridge/blocks/internal/block_loops.h"
#include "ndbridge/blocks/internal/formats.h"
#include "ndbridge/blocks/internal/gguf_grids.h"
#include "ndbridge/blocks/internal/simd/gguf_decode-inl.h"
#include "ndbridge/convert/internal/simd/vectors-inl.h"
#include "ndbridge/platform/internal/compiler.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

// What a block comes down to.
struct Picks {
  uint16_t* HWY_RESTRICT indices;
  uint32_t* HWY_RESTRICT flags;  // A bit for each value.
  float* HWY_RESTRICT scales;
};

// A scale is an odd multiple of its block's factor.
HWY_INLINE float OddMultiple(float factor, uint32_t field) {
  return factor * static_cast<float>(static_cast<int32_t>(2 * field + 1));
}

// Sets the 16 scales from nibbles, each of which serves `kRepeats` of them.
template <int kRepeats>
HWY_INLINE void ScaleByNibbles(float factor, Bytes in,
                               float* HWY_RESTRICT out) {
  for (int half = 0; half < 2 / kRepeats; ++half) {
    const auto word = LoadAt<uint32_t>(in + 4 * half);
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 8 * kRepeats; ++i)
      out[8 * half + i] = OddMultiple(factor, word >> i / kRepeats * 4 & 15);
  }
}

template <int kCount>
HWY_INLINE void WidenIndices(Bytes in, uint16_t* HWY_RESTRICT indices) {
  NDBRIDGE_KEEP_LOOP_ROLLED
  for (int i = 0; i < kCount; ++i) indices[i] = in[i];
}

// Makes the top bit of each byte, which is 0, the parity of the other seven.
HWY_INLINE uint32_t WithParity(uint32_t signs) {
  uint32_t sums = signs ^ signs << 4;
  sums ^= sums << 2;
  sums ^= sums << 1;
  return signs | (sums & 0x80808080);
}

// Reads eight Words. The top 32 bits of each have four times seven signs, and
// then the scale of those 32 values.
template <class Word>
HWY_INLINE void SplitSignsAndScales(float factor, Bytes in, Picks out) {
  NDBRIDGE_KEEP_LOOP_ROLLED
  for (int i = 0; i < 8; ++i) {
    const auto word = static_cast<uint32_t>(
        LoadAt<Word>(in + sizeof(Word) * i) >> 8 * (sizeof(Word) - 4));
    out.flags[i] =
        WithParity((word & 0x7F) | (word << 1 & 0x7F00) |
                   (word << 2 & 0x7F0000) | (word << 3 & 0x7F000000));
    SetPair(out.scales + 2 * i, OddMultiple(factor, word >> 28));
  }
}

// Joins the low bytes of `kCount` indices with their `kBits` high bits. Each
// 16-bit word of `high` has `kPerWord` fields of those, `kStep` bits apart.
template <int kCount, int kBits, int kPerWord, int kStep = 16 / kPerWord>
HWY_INLINE void JoinIndices(Bytes low, Bytes high,
                            uint16_t* HWY_RESTRICT indices) {
  constexpr uint16_t kMask = ((1 << kBits) - 1) << 8;
#if HWY_TARGET != HWY_SCALAR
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
  const hn::CappedTag<uint16_t, 16> d;
  const hn::Repartition<uint64_t, decltype(d)> quads;
  const hn::Rebind<uint8_t, decltype(d)> narrow;
  NDBRIDGE_UNROLL(8)
  for (size_t i = 0; i < kCount; i += hn::MaxLanes(d)) {
    const auto four = LoadAt<uint64_t>(high + i / 16 * 32 / kPerWord);
    const auto words = hn::TableLookupBytes(
        hn::Set(quads, four), hn::LoadU(d, kLanes.bytes + i % 16));
    const auto fields = hn::ShiftRight<8 - kBits>(
        hn::Mul(words, hn::LoadU(d, kLanes.factors + i % 16)));
    const auto lows = hn::PromoteTo(d, hn::LoadU(narrow, low + i));
    hn::StoreU(hn::OrAnd(lows, fields, hn::Set(d, kMask)), d, indices + i);
  }
#else
  for (int i = 0; i < kCount; i += kPerWord) {
    const uint32_t word = LoadAt<uint16_t>(high + i / kPerWord * 2) << 8;
    for (int k = 0; k < kPerWord; ++k)
      indices[i + k] = low[i + k] | (word >> k * kStep & kMask);
  }
#endif
}

// How the codes of a point change where their flags are set.
enum class Change : uint8_t { kNegate, kLowerByTwo };

#if HWY_TARGET != HWY_SCALAR
using PointBytes = hn::CappedTag<uint8_t, 32>;

// The next `kCount` codes, repeated across a vector. Broadcasts and blends take
// half the time of a gather.
template <size_t kCount, class Point>
HWY_INLINE hn::Vec<PointBytes> CodesAt(const Point* grid,
                                       const uint16_t* indices) {
  const PointBytes d;
  if constexpr (kCount == sizeof(Point)) {
    return hn::BitCast(
        d, hn::Set(hn::Repartition<Point, PointBytes>(), grid[*indices]));
  } else {
    constexpr size_t kHalf = kCount / 2;
    const auto low = CodesAt<kHalf>(grid, indices);
    constexpr size_t kPoints = kHalf / sizeof(Point);
    const auto high = CodesAt<kHalf>(grid, indices + kPoints);
    if constexpr (kHalf == 16) {
      return hn::ConcatUpperLower(d, high, low);
    } else {
      const hn::Repartition<hwy::UnsignedFromSize<kHalf>, PointBytes> halves;
      return hn::BitCast(
          d, hn::OddEven(hn::BitCast(halves, high), hn::BitCast(halves, low)));
    }
  }
}
#endif

// Looks up and changes the codes of `blocks` blocks. Highway may read eight
// bytes past their flags.
template <Change kChange, class Point>
HWY_NOINLINE void LookUpPoints(const Point* HWY_RESTRICT grid,
                               const uint16_t* HWY_RESTRICT indices,
                               Bytes flags, size_t blocks,
                               char* HWY_RESTRICT out) {
#if HWY_TARGET != HWY_SCALAR
  const PointBytes d;
  constexpr size_t kStep = hn::MaxLanes(d);
  constexpr size_t kPoints = kStep / sizeof(Point);
  for (const char* end = out + 256 * blocks; out != end;
       out += kStep, flags += kStep / 8, indices += kPoints) {
    const auto codes = CodesAt<kStep>(grid, indices);
    const auto changed = kChange == Change::kNegate
                             ? hn::Sub(hn::Zero(d), codes)
                             : hn::Sub(codes, hn::Set(d, 2));
    Put(hn::IfThenElse(hn::LoadMaskBits(d, flags), changed, codes), d, out);
  }
#else
  constexpr uint64_t kTops = 0x8080808080808080;
  for (size_t i = 0; i < 32 * blocks; ++i, indices += 8 / sizeof(Point)) {
    NDBRIDGE_KEEP_LOOP_SCALAR();
    uint64_t codes = grid[indices[0]];
    if constexpr (sizeof(Point) == 4) codes |= uint64_t{grid[indices[1]]} << 32;
    // No byte carries into the next, because no code is 0, and none borrows,
    // because none is near -128.
    const uint64_t ones = kSpreadBits[flags[i]];
    Out<uint64_t>(out)[i].value = kChange == Change::kNegate
                                      ? (codes ^ ones * 255) + ones
                                      : ((codes ^ kTops) - 2 * ones) ^ kTops;
  }
#endif
}

// `kMember` points to the member of GgufGrids that is its grid.
template <auto kMember, Change kHow = Change::kNegate>
struct LatticeLayout {
  static constexpr auto kGrid = kMember;
  static constexpr Change kChange = kHow;
};
// The codes of IQ1 are in eighths, and each is raised or lowered by one.
using Iq1Layout = LatticeLayout<&GgufGrids::iq1, Change::kLowerByTwo>;

// A factor, and the low bytes of 32 indices. Then every 32 values have a word
// with four times three high bits, three bits of scale, and their flag.
template <>
struct Layout<Gguf::kIq1S> : Iq1Layout {
  static HWY_INLINE void Unpack(Bytes in, Picks out) {
    JoinIndices<32, 3, 4, 3>(in + 2, in + 34, out.indices);
    const float factor = HalfAt(in) / 8;
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 8; ++i) {
      const int32_t word = LoadAt<int16_t>(in + 34 + 2 * i);
      SetPair(out.scales + 2 * i, OddMultiple(factor, word >> 12 & 7));
      out.flags[i] = word >> 15;
    }
  }
};

// The low bytes of 32 indices, and for each a nibble with its high bits and its
// flag. Then four words each have four scales, and a nibble of the factor.
template <>
struct Layout<Gguf::kIq1M> : Iq1Layout {
  static HWY_INLINE void Unpack(Bytes in, Picks out) {
    JoinIndices<32, 3, 4>(in, in + 32, out.indices);
    auto* flags = Out<uint16_t>(reinterpret_cast<char*>(out.flags));
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 16; ++i) {
      const uint16_t two = in[32 + i];
      flags[i].value = ((two >> 3 & 1) | (two << 1 & 0x100)) * 255;
    }
    const auto words = LoadAt<uint64_t>(in + 48);
    // The product gathers the four nibbles at the top.
    const uint64_t top = (words >> 12 & 0xF000F000F000F) * 0x1001001001000;
    const float factor = WidenHalf(top >> 48) / 8;
    for (int half = 0; half < 2; ++half) {
      const auto two = LoadAt<uint32_t>(in + 48 + 4 * half);
      NDBRIDGE_KEEP_LOOP_ROLLED
      for (int i = 0; i < 8; ++i) {
        out.scales[8 * half + i] =
            OddMultiple(factor, two >> (3 * i + (i & 4)) & 7);
      }
    }
  }
};

// A factor. Then every 32 values have four indices, and their signs and scale.
template <>
struct Layout<Gguf::kIq2Xxs> : LatticeLayout<&GgufGrids::iq2_xxs> {
  static HWY_INLINE void Unpack(Bytes in, Picks out) {
    uint32_t fours[8];
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 8; ++i) fours[i] = LoadAt<uint64_t>(in + 2 + 8 * i);
    WidenIndices<32>(reinterpret_cast<uint8_t*>(fours), out.indices);
    SplitSignsAndScales<uint64_t>(HalfAt(in) / 8, in + 2, out);
  }
};

// A factor, 32 words with an index of nine bits and seven signs, and 16 scales.
template <>
struct Layout<Gguf::kIq2Xs> : LatticeLayout<&GgufGrids::iq2_xs> {
  static HWY_INLINE void Unpack(Bytes in, Picks out) {
    uint8_t sevens[32];
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 32; ++i) {
      const auto word = LoadAt<uint16_t>(in + 2 + 2 * i);
      out.indices[i] = word & 511;
      sevens[i] = word >> 9;
    }
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (int i = 0; i < 8; ++i)
      out.flags[i] = WithParity(LoadAt<uint32_t>(sevens + 4 * i));
    ScaleByNibbles<1>(HalfAt(in) / 8, in + 66, out.scales);
  }
};

// A factor, the low bytes of 32 indices, 256 signs, the indices' two high bits,
// and 16 scales.
template <>
struct Layout<Gguf::kIq2S> : LatticeLayout<&GgufGrids::iq2_s> {
  static HWY_INLINE void Unpack(Bytes in, Picks out) {
    JoinIndices<32, 2, 8>(in + 2, in + 66, out.indices);
    std::memcpy(out.flags, in + 34, 32);
    ScaleByNibbles<1>(HalfAt(in) / 8, in + 74, out.scales);
  }
};

// A factor, 64 indices, and the signs and scale of every 32 values.
template <>
struct Layout<Gguf::kIq3Xxs> : LatticeLayout<&GgufGrids::iq3_xxs> {
  static HWY_INLINE void Unpack(Bytes in, Picks out) {
    WidenIndices<64>(in + 2, out.indices);
    SplitSignsAndScales<uint32_t>(HalfAt(in) / 4, in + 66, out);
  }
};

// A factor, the low bytes of 64 indices, their ninth bits, 256 signs, and eight
// scales.
template <>
struct Layout<Gguf::kIq3S> : LatticeLayout<&GgufGrids::iq3_s> {
  static HWY_INLINE void Unpack(Bytes in, Picks out) {
    JoinIndices<64, 1, 16>(in + 2, in + 66, out.indices);
    std::memcpy(out.flags, in + 74, 32);
    ScaleByNibbles<2>(HalfAt(in), in + 106, out.scales);
  }
};

// It finds the indices of several blocks before it looks any up, since a load
// that closely follows a wider store must wait for it.
template <size_t kRow>
Codes::Form UnpackLattice(const char* blocks, size_t count, char* codes,
                          float* scales, float* /*offsets*/) {
  constexpr BlockFormat kFormat = kBlockFormats[kRow];
  using Own = Layout<kFormat.gguf>;
  const auto* grid = GgufGrids::Get().*Own::kGrid;
  constexpr size_t kPoints = 256 / sizeof *grid;
  constexpr size_t kBatch = 4;
  alignas(64) uint16_t indices[kBatch * kPoints];
  alignas(64) uint32_t flags[kBatch * 8 + 2];
  for (size_t first = 0; first < count; first += kBatch) {
    const size_t n = std::min(kBatch, count - first);
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (size_t i = 0; i < n; ++i) {
      NDBRIDGE_KEEP_LOOP_SCALAR();
      Own::Unpack(
          reinterpret_cast<const uint8_t*>(blocks) +
              (first + i) * kFormat.bytes,
          {indices + i * kPoints, flags + i * 8, scales + (first + i) * 16});
    }
    LookUpPoints<Own::kChange>(grid, indices, reinterpret_cast<uint8_t*>(flags),
                               n, codes + 256 * first);
  }
  return Codes::kScale;
}

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
