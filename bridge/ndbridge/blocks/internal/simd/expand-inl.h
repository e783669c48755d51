// Multiplies a tile of a block format out, and stores it as float32, bfloat16
// or float16.

#if defined(NDBRIDGE_BLOCKS_INTERNAL_SIMD_EXPAND_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_BLOCKS_INTERNAL_SIMD_EXPAND_INL_H_
#undef NDBRIDGE_BLOCKS_INTERNAL_SIMD_EXPAND_INL_H_
#else
#define NDBRIDGE_BLOCKS_INTERNAL_SIMD_EXPAND_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>

#include "ndbridge/blocks/internal/block_loops.h"
#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/convert/internal/simd/floats-inl.h"
#include "ndbridge/convert/internal/simd/planes-inl.h"
#include "ndbridge/convert/internal/simd/vectors-inl.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/platform/internal/processor.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

// The dtypes of the sources from Codes::kE4M3 on.
constexpr DType kSmallFloats[] = {DType::kFloat8E4M3Fn, DType::kFloat8E5M2,
                                  DType::kFloat6E2M3Fn, DType::kFloat6E3M2Fn};

Codes::Source SourceOf(DType dtype) {
  const size_t index = std::ranges::find(kSmallFloats, dtype) - kSmallFloats;
  return NDBRIDGE_CONVERTS_HALF && index < std::size(kSmallFloats)
             ? static_cast<Codes::Source>(Codes::kE4M3 + index)
             : Codes::kFloat;
}

static_assert(kExpandStep % kGroupValues == 0);

#if HWY_TARGET != HWY_SCALAR
// The shifts that give even lanes a byte's first code, and odd ones its second.
template <bool kHighFirst>
HWY_INLINE VU32 NibbleShifts() {
  return hn::OddEven(hn::Set(DU32(), kHighFirst ? 0 : 4),
                     hn::Set(DU32(), kHighFirst ? 4 : 0));
}

// Gives a byte to each of the two codes in the low byte of every 16-bit lane.
template <bool kHighFirst, class D>
HWY_INLINE auto SplitCodePairs(D d, hn::Vec<D> pairs) {
  return hn::BitCast(hn::Repartition<uint8_t, D>(),
                     kHighFirst
                         ? hn::ShiftRight<4>(hn::Mul(pairs, hn::Set(d, 0x1001)))
                         : hn::And(hn::Or(pairs, hn::ShiftLeft<4>(pairs)),
                                   hn::Set(d, 0x0F0F)));
}
#endif

#if NDBRIDGE_USES_PLANES
// GetForPlanes for codes of half a byte.
template <bool kHighFirst, bool kEvenAndOdd>
HWY_INLINE BytePlane GetNibblesForPlanes(const char* nibbles) {
  const DU8 d;
  const DU16 pairs;
  if constexpr (kFloatLanes != 8) {
    return SplitCodePairs<kHighFirst>(
        pairs, hn::PromoteTo(pairs, Get(hn::Rebind<uint8_t, DU16>(), nibbles)));
  } else {
    alignas(32) static constexpr int8_t kPlaces[][32] = {
        {0, -1, 1, -1, 4, -1, 5, -1, 8,  -1, 9,  -1, 12, -1, 13, -1,
         2, -1, 3, -1, 6, -1, 7, -1, 10, -1, 11, -1, 14, -1, 15, -1},
        {0, 1, 2, 3, 0, 1, 2, 3, 8,  9,  10, 11, 8,  9,  10, 11,
         4, 5, 6, 7, 4, 5, 6, 7, 12, 13, 14, 15, 12, 13, 14, 15}};
    const BytePlane bytes = hn::TableLookupBytesOr0(
        hn::LoadDup128(d, reinterpret_cast<const uint8_t*>(nibbles)),
        Get(d, reinterpret_cast<const char*>(kPlaces[kEvenAndOdd ? 1 : 0])));
    if constexpr (!kEvenAndOdd)
      return SplitCodePairs<kHighFirst>(pairs, hn::BitCast(pairs, bytes));
    const VU32 codes =
        hn::Shr(hn::BitCast(DU32(), bytes), NibbleShifts<kHighFirst>());
    return hn::And(hn::BitCast(d, codes), hn::Set(d, 15));
  }
}
#elif HWY_TARGET != HWY_SCALAR
// The 16 codes of eight bytes.
template <bool kHighFirst>
HWY_INLINE VI32 GetNibbles(const char* nibbles) {
  const DU32 d;
  const VU32 lane = hn::Iota(d, 0);
  const auto all =
      hn::Set(hn::ScalableTag<uint64_t>(), In<uint64_t>(nibbles)->value);
  const VU32 bytes = hn::TableLookupBytes(all, hn::ShiftRight<1>(lane));
  return hn::And(
      hn::BitCast(DI32(), hn::Shr(bytes, NibbleShifts<kHighFirst>())),
      Splat(15));
}
#endif

// Reads the floats that the codes stand for. `kEvenAndOdd` is as for
// GetForPlanes, and only for codes of at most a byte.
template <Codes::Source kSource, bool kEvenAndOdd>
class CodeReader {
 public:
  explicit CodeReader(const Codes& codes)
      : data_(static_cast<const char*>(codes.data)),
        table_(kIsTable ? *codes.table : CodeTable()),
        shift_(codes.shift),
        mask_((1 << codes.bits) - 1) {}

  HWY_INLINE void operator()(size_t i, Group& group) const {
#if NDBRIDGE_USES_PLANES
    if constexpr (kIsTable) {
      const BytePlane codes =
          GetNibblesForPlanes<kIsNf4, kEvenAndOdd>(data_ + i / 2);
      const auto plane = [&](size_t byte) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
        return kIsNf4 || byte >= 2 ? LookUp(table_.planes[byte], codes)
                                   : hn::Zero(DU8());
      };
      JoinPlanes(plane(0), plane(1), plane(2), plane(3), group);
      return;
    } else if constexpr (WidensByPlanes(kDType)) {
      WidenPlanes<kDType>(GetForPlanes<kEvenAndOdd>(data_ + i), group);
      return;
    }
#endif
    NDBRIDGE_UNROLL(2)
    for (size_t k = 0; k < kGroupVectors; k += 2) {
      const Floats2 pair = PairAt(i + k * kFloatLanes);
      group[k] = pair.first;
      group[k + 1] = pair.second;
    }
  }

 private:
  static constexpr bool kIsNf4 = kSource == Codes::kNf4;
  static constexpr bool kIsTable = kIsNf4 || kSource == Codes::kNibbles;
  static constexpr DType kDType = kSource >= Codes::kE4M3
                                      ? kSmallFloats[kSource - Codes::kE4M3]
                                      : DType::kFloat32;

  HWY_INLINE Floats2 PairAt(size_t i) const {
#if NDBRIDGE_CONVERTS_HALF
    const SmallCodes d;
    if constexpr (kSource >= Codes::kE4M3) {
      auto codes = Get(d, data_ + i);
      if constexpr (kEvenAndOdd) {
        alignas(16) static constexpr int8_t kEvenFirst[] = {
            0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15};
        codes = hn::TableLookupBytes(codes, hn::Load(d, kEvenFirst));
      }
      return WidenThroughHalf<kDType>(codes);
    } else if constexpr (kEvenAndOdd) {
      // These repeat the byte that holds the sign of each even code.
      alignas(16) static constexpr int32_t kEven[] = {0x01010100, 0x05050504,
                                                      0x09090908, 0x0D0D0D0C};
      const VI32 pairs = hn::BitCast(
          DI32(), hn::PromoteTo(hn::ScalableTag<int16_t>(), Get(d, data_ + i)));
      const VI32 even =
          hn::TableLookupBytes(pairs, hn::LoadDup128(DI32(), kEven));
      return {hn::ConvertTo(DF32(), even),
              hn::ConvertTo(DF32(), hn::ShiftRight<16>(pairs))};
    }
#endif
    return {VectorAt(i), VectorAt(i + kFloatLanes)};
  }

  HWY_INLINE hn::Vec<DF32> VectorAt(size_t i) const {
    const DF32 d;
    if constexpr (kSource == Codes::kFloat) {
      return Get(d, data_ + 4 * i);
    } else if constexpr (kSource == Codes::kField) {
      const VU32 words = hn::ShiftRightSame(Get(DU32(), data_ + 4 * i), shift_);
      return hn::ConvertTo(d,
                           hn::And(hn::BitCast(DI32(), words), Splat(mask_)));
#if HWY_TARGET == HWY_SCALAR
    } else if constexpr (kIsTable) {
      const int shift = (i % 2 == 0) == kIsNf4 ? 4 : 0;
      return hn::Set(d, table_.values[data_[i / 2] >> shift & 15]);
#elif !NDBRIDGE_USES_PLANES
    } else if constexpr (kIsTable) {
      return hn::TableLookupLanes(
          hn::LoadU(d, table_.values),
          hn::IndicesFromVec(d, GetNibbles<kIsNf4>(data_ + i / 2)));
#endif
    } else {
      return hn::ConvertTo(
          d, hn::PromoteTo(DI32(), Get(hn::Rebind<int8_t, DI32>(), data_ + i)));
    }
  }

  const char* data_;
  CodeTable table_;  // A copy, which no store can change.
  int shift_;
  int32_t mask_;
};

#if NDBRIDGE_CONVERTS_HALF
// Results of arithmetic as bfloat16, taken in turn from `x.first` and
// `x.second`. No value leaves its lane, which saves a quarter of the time.
template <bool kIsExact>
HWY_INLINE hn::Vec<DU16> InterleavedBfloat16(Floats2 x) {
  const DU16 d;
  const VU32 even = hn::BitCast(DU32(), x.first);
  const VU32 odd = hn::BitCast(DU32(), x.second);
  const auto high = hn::OddEven(hn::BitCast(d, odd),
                                hn::BitCast(d, hn::ShiftRight<16>(even)));
  const auto low =
      hn::OddEven(hn::BitCast(d, hn::ShiftLeft<16>(odd)), hn::BitCast(d, even));
  return kIsExact ? high : RoundHalves<Nans::kQuiet>(high, low);
}
#endif

// Stores results of arithmetic as float32, or on the targets that convert
// float16, as that or bfloat16.
template <DType kTo, bool kEvenAndOdd, bool kIsExact>
HWY_INLINE void PutPair(Floats2 x, char* out) {
  if constexpr (kTo == DType::kFloat32) {
    Put(x.first, DF32(), out);
    Put(x.second, DF32(), out + 4 * kFloatLanes);
#if NDBRIDGE_CONVERTS_HALF
  } else if constexpr (kTo == DType::kFloat16) {
    Put(hn::DemoteTo(DF16(), x.first), DF16(), out);
    Put(hn::DemoteTo(DF16(), x.second), DF16(), out + 2 * kFloatLanes);
  } else if constexpr (kEvenAndOdd) {
    Put(InterleavedBfloat16<kIsExact>(x), DU16(), out);
  } else if constexpr (kIsExact) {
    const DU16 d;
    Put(hn::ConcatOdd(d, hn::BitCast(d, x.second), hn::BitCast(d, x.first)), d,
        out);
  } else {
    PutBfloat16<Nans::kQuiet>(x.first, x.second, out);
#endif
  }
}

// `count` is not 0.
template <Codes::Source kSource, Codes::Form kForm, DType kTo>
void Expand(const Codes& codes, size_t count, char* HWY_RESTRICT out,
            int64_t ahead) {
  const DF32 d;
  constexpr bool kEvenAndOdd =
      HWY_TARGET == HWY_AVX2 && kTo == DType::kBfloat16 &&
      kForm != Codes::kEach && kSource != Codes::kFloat;
  const CodeReader<kSource, kEvenAndOdd> read(codes);
  const float* HWY_RESTRICT scales = codes.scales;
  const float* HWY_RESTRICT offsets = codes.offsets;
  const int scale_shift = codes.scale_shift;
  // `x` holds the values from number `k` after `step` on.
  const auto scaled = [&](hn::Vec<DF32> x, size_t step, size_t k) HWY_ATTR {
    if constexpr (kForm == Codes::kEach) {
      const size_t i = step * kScaleStep + k;
      return hn::Mul(hn::Sub(x, hn::LoadU(d, offsets + i)),
                     hn::LoadU(d, scales + i));
    } else {
      const size_t at = (step + k / kScaleStep) >> scale_shift;
      const auto scale = hn::Set(d, scales[at]);
      if constexpr (kForm == Codes::kScale || kForm == Codes::kExact)
        return hn::Mul(x, scale);
      const auto offset = hn::Set(d, offsets[at]);
      // For kOffsetLast the product is exact, so fusing it changes no bit.
      return kForm == Codes::kZeroFirst ? hn::Mul(hn::Sub(x, offset), scale)
                                        : hn::MulSub(x, scale, offset);
    }
  };
  constexpr size_t kSize = kTo == DType::kFloat32 ? 4 : 2;
  const uintptr_t next = reinterpret_cast<uintptr_t>(out) + ahead;
  const auto next_data = reinterpret_cast<uintptr_t>(codes.next_data);
  // Reading one group early hides how long that takes.
  Group early;
  read(0, early);
  for (size_t step = 0; step < count / kScaleStep;
       step += kExpandStep / kScaleStep) {
    for (size_t line = 0; line < kExpandStep * kSize; line += 64)
      PrefetchLine(next + step * kScaleStep * kSize + line);
    for (size_t line = 0; kSource == Codes::kField && line < kExpandStep * 4;
         line += 64)
      PrefetchLine(next_data + step * kScaleStep * 4 + line);
    NDBRIDGE_UNROLL(2)
    for (size_t first = 0; first < kExpandStep; first += kGroupValues) {
      Group x;
      for (size_t v = 0; v < kGroupVectors; ++v) x[v] = early[v];
      read(std::min<size_t>(step * kScaleStep + first + kGroupValues,
                            count - kGroupValues),
           early);
      NDBRIDGE_UNROLL(2)
      for (size_t v = 0; v < kGroupVectors; v += 2) {
        const size_t k = first + v * kFloatLanes;
        PutPair<kTo, kEvenAndOdd, kForm == Codes::kExact>(
            {scaled(x[v], step, k), scaled(x[v + 1], step, k + kFloatLanes)},
            out + (step * kScaleStep + k) * kSize);
      }
    }
  }
}

#if NDBRIDGE_CONVERTS_HALF
// For nibbles to 16 bits, where a scale serves 64 values or more. It
// works out the 16 results that a block can have, and then only looks them up.
template <Codes::Source kSource, DType kTo>
void ExpandByTables(const Codes& codes, size_t count, char* HWY_RESTRICT out,
                    int64_t ahead) {
  const DF32 d;
  const size_t block = size_t{kScaleStep} << codes.scale_shift;
  const size_t blocks = ((count - 1) / kScaleStep >> codes.scale_shift) + 1;
  const auto result = [&](size_t k, size_t i) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
    auto x = hn::LoadU(d, codes.table->values + i % 16);
    if (codes.form == Codes::kZeroFirst)
      x = hn::Sub(x, hn::Set(d, codes.offsets[k + i / 16]));
    return hn::Mul(x, hn::Set(d, codes.scales[k + i / 16]));
  };
  alignas(64) char tables[kLongTileValues / 64][32];
  constexpr size_t kBlocksAtOnce = kFloatLanes == 16 ? 2 : 1;
  for (size_t k = 0; k < blocks; k += kBlocksAtOnce) {
    for (size_t i = 0; i < 16; i += 2 * kFloatLanes) {
      PutPair<kTo, false, false>({result(k, i), result(k, i + kFloatLanes)},
                                 tables[0] + 32 * k + 2 * i);
    }
  }
  const hn::CappedTag<uint8_t, kExpandStep> bytes;
  const hn::Repartition<uint16_t, decltype(bytes)> pairs;
  const hn::Repartition<uint64_t, decltype(bytes)> quads;
  alignas(16) static constexpr uint8_t kLowsFirst[] = {
      0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15};
  const auto eight = [&](const char* results) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
    return hn::BitCast(
        quads,
        hn::TableLookupBytes(
            hn::LoadDup128(bytes, reinterpret_cast<const uint8_t*>(results)),
            hn::LoadDup128(bytes, kLowsFirst)));
  };
  const char* data = static_cast<const char*>(codes.data);
  for (size_t k = 0, i = 0; k < blocks; ++k) {
    const auto a = eight(tables[k]);
    const auto b = eight(tables[k] + 16);
    const auto low = hn::BitCast(bytes, hn::InterleaveLower(quads, a, b));
    const auto high = hn::BitCast(bytes, hn::InterleaveUpper(quads, a, b));
    for (const size_t end = std::min(count, i + block); i < end;
         i += hn::MaxLanes(bytes)) {
      PrefetchLine(reinterpret_cast<uintptr_t>(out) + 2 * i + ahead);
      const auto indices = SplitCodePairs<kSource == Codes::kNf4>(
          pairs,
          hn::PromoteTo(pairs, Get(hn::Rebind<uint8_t, decltype(pairs)>(),
                                   data + i / 2)));
      hn::StoreInterleaved2(hn::TableLookupBytes(low, indices),
                            hn::TableLookupBytes(high, indices), bytes,
                            reinterpret_cast<uint8_t*>(out) + 2 * i);
    }
  }
}
#endif

template <DType kTo>
void ExpandTo(const Codes& codes, size_t count, char* out, int64_t ahead) {
  using enum Codes::Source;
  using enum Codes::Form;
#if NDBRIDGE_CONVERTS_HALF
  if constexpr (kTo != DType::kFloat32) {
    if (codes.scale_shift > 1 && codes.form != kEach && codes.form != kExact) {
      if (codes.source == kNibbles)
        return ExpandByTables<kNibbles, kTo>(codes, count, out, ahead);
      if (codes.source == kNf4)
        return ExpandByTables<kNf4, kTo>(codes, count, out, ahead);
    }
  }
#endif
  // Only rounding to bfloat16 gains from knowing that it is exact.
  constexpr Codes::Form kBest = kTo == DType::kBfloat16 ? kExact : kScale;
  static constexpr decltype(&ExpandTo<kTo>) kLoops[][5] = {
      {Expand<kSigned, kScale, kTo>, Expand<kSigned, kZeroFirst, kTo>,
       Expand<kSigned, kEach, kTo>, Expand<kSigned, kOffsetLast, kTo>},
      {Expand<kNibbles, kScale, kTo>,
       Expand<kNibbles, kZeroFirst, kTo>,
       Expand<kNibbles, kEach, kTo>,
       {},
       Expand<kNibbles, kBest, kTo>},
      {Expand<kNf4, kScale, kTo>},
      {Expand<kFloat, kScale, kTo>, Expand<kFloat, kZeroFirst, kTo>,
       Expand<kFloat, kEach, kTo>},
      {{}, {}, Expand<kField, kEach, kTo>},
#if NDBRIDGE_CONVERTS_HALF
      {Expand<kE4M3, kScale, kTo>, {}, {}, {}, Expand<kE4M3, kBest, kTo>},
      {Expand<kE5M2, kScale, kTo>, {}, {}, {}, Expand<kE5M2, kBest, kTo>},
      {Expand<kE2M3, kScale, kTo>, {}, {}, {}, Expand<kE2M3, kBest, kTo>},
      {Expand<kE3M2, kScale, kTo>, {}, {}, {}, Expand<kE3M2, kBest, kTo>},
#endif
  };
  kLoops[codes.source][codes.form](codes, count, out, ahead);
}

void ExpandCodes(const Codes& codes, size_t count, DType to, char* out,
                 int64_t ahead) {
  if (to == DType::kFloat32) {
    ExpandTo<DType::kFloat32>(codes, count, out, ahead);
    return;
  }
#if NDBRIDGE_CONVERTS_HALF
  (to == DType::kBfloat16
       ? ExpandTo<DType::kBfloat16>
       : ExpandTo<DType::kFloat16>)(codes, count, out, ahead);
#else
  // The older targets take a second pass, which keeps their code small.
  constexpr size_t kPiece = 256;
  char floats[4 * kPiece];
  const size_t bits =
      codes.source == Codes::kSigned                                   ? 8
      : codes.source == Codes::kFloat || codes.source == Codes::kField ? 32
                                                                       : 4;
  const Step encode = ActiveLoops().encode(to);
  Codes rest = codes;
  for (size_t done = 0; done < count; done += kPiece) {
    const size_t n = std::min(kPiece, count - done);
    const size_t at = codes.form == Codes::kEach
                          ? done
                          : done / kScaleStep >> codes.scale_shift;
    rest.data = static_cast<const char*>(codes.data) + done * bits / 8;
    rest.scales = codes.scales + at;
    if (codes.form != Codes::kScale) rest.offsets = codes.offsets + at;
    ExpandTo<DType::kFloat32>(rest, n, floats, 0);
    encode(floats, out + 2 * done, n, {});
  }
#endif
}

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
