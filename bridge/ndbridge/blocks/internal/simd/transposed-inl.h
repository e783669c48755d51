// The loops for the transposes of GPTQ and AWQ.

#if defined(NDBRIDGE_BLOCKS_INTERNAL_SIMD_TRANSPOSED_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_BLOCKS_INTERNAL_SIMD_TRANSPOSED_INL_H_
#undef NDBRIDGE_BLOCKS_INTERNAL_SIMD_TRANSPOSED_INL_H_
#else
#define NDBRIDGE_BLOCKS_INTERNAL_SIMD_TRANSPOSED_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "ndbridge/blocks/internal/block_loops.h"
#include "ndbridge/blocks/internal/simd/expand-inl.h"
#include "ndbridge/convert/internal/simd/floats-inl.h"
#include "ndbridge/convert/internal/simd/vectors-inl.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/platform/internal/processor.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

// One step of transposing eight by eight nibbles: swaps squares of `kSide`.
template <int kSide>
HWY_INLINE void SwapNibbleSquares(VU32 (&v)[8]) {
  const VU32 low = hn::Set(DU32(), ~0U / ((1U << 4 * kSide) + 1));
  NDBRIDGE_UNROLL(8)
  for (int k = 0; k < 8; ++k) {
    if ((k & kSide) != 0) continue;
    const VU32 change =
        hn::And(hn::Xor(hn::ShiftRight<4 * kSide>(v[k]), v[k + kSide]), low);
    v[k] = hn::Xor(v[k], hn::ShiftLeft<4 * kSide>(change));
    v[k + kSide] = hn::Xor(v[k + kSide], change);
  }
}

void TransposeNibbles(const char* rows, int64_t pitch, size_t count,
                      char* dense) {
  constexpr size_t kRow = 4 * kNibbleRowWords;
  for (size_t done = 0; done < 8 * count; done += 8) {
    const char* in = rows + done * pitch;
    char* out = dense + done * kRow;
    NDBRIDGE_UNROLL(8)
    for (size_t k = 0; k < 8; ++k) {
      PrefetchLine(reinterpret_cast<uintptr_t>(in) + (24 + k) * pitch + kRow -
                   1);
    }
    NDBRIDGE_KEEP_LOOP_ROLLED
    for (size_t i = 0; i < kRow; i += 4 * kFloatLanes) {
      VU32 v[8];
      NDBRIDGE_UNROLL(8)
      for (size_t k = 0; k < 8; ++k) v[k] = Get(DU32(), in + k * pitch + i);
      SwapNibbleSquares<4>(v);
      SwapNibbleSquares<2>(v);
      SwapNibbleSquares<1>(v);
      NDBRIDGE_UNROLL(8)
      for (size_t k = 0; k < 8; ++k) Put(v[k], DU32(), out + k * kRow + i);
    }
  }
}

#if NDBRIDGE_CONVERTS_HALF

template <class D, class V, size_t kLanes>
HWY_INLINE void TransposeLanes(D d, V (&v)[kLanes]) {
  constexpr size_t kHalf = kLanes / 2;
  NDBRIDGE_UNROLL(4)
  for (size_t round = 1; round < kLanes; round *= 2) {
    V next[kLanes];
    NDBRIDGE_UNROLL(8)
    for (size_t i = 0; i < kHalf; ++i) {
      // AVX2 cannot pick lanes from both halves of two vectors at once.
      if constexpr (kLanes != 8) {
        next[i] = hn::ConcatEven(d, v[2 * i + 1], v[2 * i]);
        next[i + kHalf] = hn::ConcatOdd(d, v[2 * i + 1], v[2 * i]);
      } else if (round == kHalf) {
        next[i] = hn::ConcatLowerLower(d, v[i + kHalf], v[i]);
        next[i + kHalf] = hn::ConcatUpperUpper(d, v[i + kHalf], v[i]);
      } else {
        const size_t k = i / 2 * 4 + i % 2;
        next[2 * i] = hn::InterleaveLower(d, v[k], v[k + 2]);
        next[2 * i + 1] = hn::InterleaveUpper(d, v[k], v[k + 2]);
      }
    }
    NDBRIDGE_UNROLL(16)
    for (size_t i = 0; i < kLanes; ++i) v[i] = next[i];
  }
}

// Puts a value of `x.first` and one of `x.second` into each lane.
template <DType kTo>
HWY_INLINE VU32 PairLanes(Floats2 x) {
  if constexpr (kTo == DType::kBfloat16) {
    return hn::BitCast(DU32(), InterleavedBfloat16</*kIsExact=*/false>(x));
  } else {
    const hn::Half<DU16> half;
    const auto a = hn::BitCast(half, hn::DemoteTo(DF16(), x.first));
    const auto b = hn::BitCast(half, hn::DemoteTo(DF16(), x.second));
    if constexpr (kFloatLanes == 8) {
      return hn::BitCast(DU32(),
                         hn::Combine(DU16(), hn::InterleaveUpper(half, a, b),
                                     hn::InterleaveLower(half, a, b)));
    } else {
      return hn::Or(hn::PromoteTo(DU32(), a),
                    hn::ShiftLeft<16>(hn::PromoteTo(DU32(), b)));
    }
  }
}

// Along a row, each scale would have to be gathered. Down a column they lie
// side by side, so this decodes pieces of columns, and transposes the results.
template <int kBits, DType kTo>
void ExpandScatteredTo(ScatteredRows in, char* HWY_RESTRICT out) {
  constexpr int64_t kPerLane = kTo == DType::kFloat32 ? 1 : 2;
  constexpr int64_t kPerWord = 32 / kBits;
  // Sixteen rows of float32 at once would evict each other from the cache.
  const hn::CappedTag<float, 8 * kPerLane> d;
  const hn::RebindToUnsigned<decltype(d)> words;
  const hn::RebindToSigned<decltype(d)> ints;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  constexpr int64_t kStep = std::max(kPerLane * kLanes, kPerWord);
  const int64_t pitch = in.columns * 4 / kPerLane;
  for (int64_t row = 0; row < in.rows; row += kLanes) {
    const char* word = in.words + 4 * row;
    const float* scales = in.scales + row;
    const float* zeros = in.zeros + row;
    char* start = out + row * pitch;
    for (const int32_t* group = in.groups; group != in.groups + in.columns;) {
      auto codes = hn::Zero(words);
      // Decodes the next column, which is number `k` of this step.
      const auto next = [&](int64_t k) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
        if (k % kPerWord == 0) {
          PrefetchLine(reinterpret_cast<uintptr_t>(word) + 16 * in.word_pitch);
          codes = Get(words, word);
          word += in.word_pitch;
        } else {
          codes = hn::ShiftRight<kBits>(codes);
        }
        const auto code =
            hn::And(hn::BitCast(ints, codes), hn::Set(ints, (1 << kBits) - 1));
        const int32_t at = *group++;
        return hn::Mul(
            hn::Sub(hn::ConvertTo(d, code), hn::LoadU(d, zeros + at)),
            hn::LoadU(d, scales + at));
      };
      NDBRIDGE_UNROLL(2)
      for (int64_t k = 0; k < kStep; k += kPerLane * kLanes) {
        hn::Vec<decltype(words)> v[kLanes];
        NDBRIDGE_UNROLL(16)
        for (int64_t i = 0; i < kLanes; ++i) {
          if constexpr (kPerLane == 1) {
            v[i] = hn::BitCast(words, next(k + i));
          } else {
            v[i] = PairLanes<kTo>({next(k + 2 * i), next(k + 2 * i + 1)});
          }
        }
        TransposeLanes(words, v);
        NDBRIDGE_UNROLL(16)
        for (int64_t i = 0; i < kLanes; ++i)
          Put(v[i], words, start + i * pitch);
        start += 4 * kLanes;
      }
    }
  }
}

template <DType kTo>
constexpr auto ScatteredLoop(int bits) {
  return bits == 4 ? ExpandScatteredTo<4, kTo> : ExpandScatteredTo<8, kTo>;
}

void ExpandScattered(const ScatteredRows& rows, DType to, char* out) {
  (to == DType::kFloat32 ? ScatteredLoop<DType::kFloat32>
   : to == DType::kBfloat16
       ? ScatteredLoop<DType::kBfloat16>
       : ScatteredLoop<DType::kFloat16>)(rows.bits)(rows, out);
}

constexpr auto kExpandScattered = ExpandScattered;
#else
constexpr std::nullptr_t kExpandScattered = nullptr;
#endif

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
