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

#if NDBRIDGE_USES_PLANES
// The floats that the low four bits of the codes name.
HWY_INLINE void LookUpPlanes(const CodeTable& table, BytePlane codes,
                             Group& group) {
  codes = hn::And(codes, hn::Set(DU8(), 15));
  JoinPlanes(LookUp(table.planes[0], codes), LookUp(table.planes[1], codes),
             LookUp(table.planes[2], codes), LookUp(table.planes[3], codes),
             group);
}
#endif

// Reads the floats that the codes stand for. `kEvenAndOdd` is as for
// GetForPlanes, and only for codes of a byte.
template <Codes::Source kSource, bool kEvenAndOdd>
class CodeReader {
 public:
  explicit CodeReader(const Codes& codes)
      : data_(static_cast<const char*>(codes.data)),
        table_(codes.table),
        shift_(codes.shift),
        mask_((1 << codes.bits) - 1) {}

  HWY_INLINE void operator()(size_t i, Group& group) const {
#if NDBRIDGE_USES_PLANES
    if constexpr (kSource == Codes::kTable) {
      LookUpPlanes(*table_, GetForPlanes<kEvenAndOdd>(data_ + i), group);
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
    } else if constexpr (kSource == Codes::kTable && kFloatLanes == 1) {
      return hn::Set(d, table_->values[data_[i] & 15]);
    } else {
      const VI32 codes =
          hn::PromoteTo(DI32(), Get(hn::Rebind<int8_t, DI32>(), data_ + i));
      if constexpr (kSource == Codes::kTable) {
        return hn::TableLookupLanes(
            hn::LoadU(d, table_->values),
            hn::IndicesFromVec(d, hn::And(codes, Splat(15))));
      }
      return hn::ConvertTo(d, codes);
    }
  }

  const char* data_;
  const CodeTable* table_;
  int shift_;
  int32_t mask_;
};

// Stores results of arithmetic as float32, or on the targets that convert
// float16, as that or bfloat16.
template <DType kTo, bool kEvenAndOdd>
HWY_INLINE void PutPair(Floats2 x, char* out) {
  if constexpr (kTo == DType::kFloat32) {
    Put(x.first, DF32(), out);
    Put(x.second, DF32(), out + 4 * kFloatLanes);
#if NDBRIDGE_CONVERTS_HALF
  } else if constexpr (kTo == DType::kFloat16) {
    Put(hn::DemoteTo(DF16(), x.first), DF16(), out);
    Put(hn::DemoteTo(DF16(), x.second), DF16(), out + 2 * kFloatLanes);
  } else if constexpr (kEvenAndOdd) {
    // No value leaves its lane, which saves a quarter of the time.
    const DU16 d;
    const VU32 even = hn::BitCast(DU32(), x.first);
    const VU32 odd = hn::BitCast(DU32(), x.second);
    const auto high = hn::OddEven(hn::BitCast(d, odd),
                                  hn::BitCast(d, hn::ShiftRight<16>(even)));
    const auto low = hn::OddEven(hn::BitCast(d, hn::ShiftLeft<16>(odd)),
                                 hn::BitCast(d, even));
    Put(RoundHalves<Nans::kQuiet>(high, low), d, out);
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
  // `x` holds the values from number `k` after `step` on.
  const auto scaled = [&](hn::Vec<DF32> x, size_t step, size_t k) HWY_ATTR {
    if constexpr (kForm == Codes::kEach) {
      const size_t i = step * kScaleStep + k;
      return hn::Mul(hn::Sub(x, hn::LoadU(d, offsets + i)),
                     hn::LoadU(d, scales + i));
    } else {
      const size_t at = step + k / kScaleStep;
      const auto scale = hn::Set(d, scales[at]);
      if constexpr (kForm == Codes::kScale) return hn::Mul(x, scale);
      const auto offset = hn::Set(d, offsets[at]);
      // For kOffsetLast the product is exact, so fusing it changes no bit.
      return kForm == Codes::kZeroFirst ? hn::Mul(hn::Sub(x, offset), scale)
                                        : hn::MulSub(x, scale, offset);
    }
  };
  constexpr size_t kSize = kTo == DType::kFloat32 ? 4 : 2;
  const uintptr_t next = reinterpret_cast<uintptr_t>(out) + ahead;
  // Reading one group early hides how long that takes.
  Group early;
  read(0, early);
  for (size_t step = 0; step < count / kScaleStep;
       step += kExpandStep / kScaleStep) {
    for (size_t line = 0; line < kExpandStep * kSize; line += 64)
      PrefetchLine(next + step * kScaleStep * kSize + line);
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
        PutPair<kTo, kEvenAndOdd>(
            {scaled(x[v], step, k), scaled(x[v + 1], step, k + kFloatLanes)},
            out + (step * kScaleStep + k) * kSize);
      }
    }
  }
}

template <DType kTo>
void ExpandTo(const Codes& codes, size_t count, char* out, int64_t ahead) {
  using enum Codes::Source;
  using enum Codes::Form;
  static constexpr decltype(&ExpandTo<kTo>) kLoops[][4] = {
      {Expand<kSigned, kScale, kTo>, Expand<kSigned, kZeroFirst, kTo>,
       Expand<kSigned, kEach, kTo>, Expand<kSigned, kOffsetLast, kTo>},
      {Expand<kTable, kScale, kTo>, Expand<kTable, kZeroFirst, kTo>,
       Expand<kTable, kEach, kTo>},
      {Expand<kFloat, kScale, kTo>, Expand<kFloat, kZeroFirst, kTo>,
       Expand<kFloat, kEach, kTo>},
      {nullptr, nullptr, Expand<kField, kEach, kTo>},
#if NDBRIDGE_CONVERTS_HALF
      {Expand<kE4M3, kScale, kTo>},
      {Expand<kE5M2, kScale, kTo>},
      {Expand<kE2M3, kScale, kTo>},
      {Expand<kE3M2, kScale, kTo>},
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
  const size_t each = codes.form == Codes::kEach ? kPiece : kPiece / kScaleStep;
  const bool words =
      codes.source == Codes::kFloat || codes.source == Codes::kField;
  const Step encode = ActiveLoops().encode(to);
  Codes rest = codes;
  for (size_t done = 0; done < count; done += kPiece) {
    const size_t n = std::min(kPiece, count - done);
    const size_t at = done / kPiece * each;
    rest.data = static_cast<const char*>(codes.data) + done * (words ? 4 : 1);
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
