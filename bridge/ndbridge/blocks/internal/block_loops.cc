// Compiles the loops of the block formats for each target.

#include "ndbridge/blocks/internal/block_loops.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#define HWY_TARGET_INCLUDE "ndbridge/blocks/internal/block_loops.cc"
#include "ndbridge/convert/internal/simd/each_target.h"
// What follows is read once for each target.
#include "ndbridge/blocks/internal/simd/expand-inl.h"
#include "ndbridge/blocks/internal/simd/gguf_decode-inl.h"
#include "ndbridge/blocks/internal/simd/gguf_encode-inl.h"
#include "ndbridge/blocks/internal/simd/gguf_lattice-inl.h"
#include "ndbridge/blocks/internal/simd/transposed-inl.h"
#include "ndbridge/convert/internal/loops.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {

// The table of formats begins with ggml's, in the order of their enumerators.
template <size_t kRow>
constexpr GgufLoops GgufLoopsOf() {
  static_assert(kBlockFormats[kRow].gguf == static_cast<Gguf>(kRow));
  static_assert(
      std::has_single_bit(static_cast<uint32_t>(kBlockFormats[kRow].values)));
  if constexpr (kBlockFormats[kRow].encodes) {
    return {UnpackGguf<kRow>, EncodeGguf<kRow>};
  } else if constexpr (IsLattice(kBlockFormats[kRow].gguf)) {
    return {UnpackLattice<kRow>, nullptr};
  } else {
    return {UnpackGguf<kRow>, nullptr};
  }
}

template <size_t... kRows>
GgufLoops FindGgufAmong(Gguf layout, std::index_sequence<kRows...> /*rows*/) {
  static constexpr GgufLoops kAll[] = {GgufLoopsOf<kRows>()...};
  return kAll[static_cast<size_t>(layout)];
}

GgufLoops FindGguf(Gguf layout) {
  constexpr size_t kCount = std::ranges::count(
      kBlockFormats, BlockFamily::kGguf, &BlockFormat::family);
  return FindGgufAmong(layout, std::make_index_sequence<kCount>());
}

void EncodeNf4(Floats x, size_t count, char* HWY_RESTRICT bytes) {
  // The nearest value has as many midpoints below it as its code says.
  const auto code = [](float v) HWY_ATTR {
    int32_t below = 0;
    NDBRIDGE_UNROLL(15)
    for (int i = 0; i < 15; ++i)
      below += (kNf4Values[i] + kNf4Values[i + 1]) / 2 < v ? 1 : 0;
    return below;
  };
  for (size_t i = 0; i < count; ++i)
    bytes[i] = static_cast<char>(code(x[2 * i]) << 4 | code(x[2 * i + 1]));
}

// A word's low half holds its even columns, and its high half the odd ones.
void UnpackAwq(const char* HWY_RESTRICT words, size_t count,
               char* HWY_RESTRICT codes) {
  for (size_t i = 0; i < count; ++i) {
    const uint32_t word = In<uint32_t>(words)[i].value;
    for (size_t half = 0; half < 2; ++half) {
      const uint32_t two = word >> 8 * half;
      Out<uint32_t>(codes)[2 * i + half].value =
          (two & 15) | (two >> 8 & 0xF00) | (two & 0xF0) << 12 |
          (two & 0xF00000) << 4;
    }
  }
}

void UnpackGptq(const char* HWY_RESTRICT words, int64_t next_row, int shift,
                int bits, size_t count, float* HWY_RESTRICT codes) {
  const uint32_t mask = (1U << bits) - 1;
  if (shift + bits <= 32) next_row = 0;
  for (size_t i = 0; i < count; ++i) {
    const uint32_t joined = In<uint32_t>(words)[i].value >> shift |
                            In<uint32_t>(words + next_row)[i].value
                                << 1 << (31 - shift);
    codes[i] = static_cast<float>(static_cast<int32_t>(joined & mask));
  }
}

void GatherFloats(const float* table, size_t size, const int32_t* indices,
                  size_t count, float* HWY_RESTRICT found) {
  const DF32 d;
  const DI32 ints;
  // Permuting each vector of a short table is faster than a gather.
  const bool few = size <= kFloatLanes * kFloatLanes / 2;
  for (size_t i = 0; i < count; i += kFloatLanes) {
    const auto index = hn::LoadU(ints, indices + i);
    if (!few) {
      hn::StoreU(hn::GatherIndex(d, table, index), d, found + i);
      continue;
    }
    const auto lanes = hn::IndicesFromVec(
        d, hn::And(index, hn::Set(ints, int32_t{kFloatLanes - 1})));
    auto result = hn::TableLookupLanes(hn::LoadU(d, table), lanes);
    for (size_t first = kFloatLanes; first < size; first += kFloatLanes) {
      const auto before = hn::Lt(index, hn::Set(ints, static_cast<int>(first)));
      result = hn::IfThenElse(
          hn::RebindMask(d, before), result,
          hn::TableLookupLanes(hn::LoadU(d, table + first), lanes));
    }
    hn::StoreU(result, d, found + i);
  }
}

template <class Count>
HWY_INLINE bool WidenOne(Floats x, Count count, float* above, float* below) {
  const Extremes own =
      above == below ? Extremes{std::bit_cast<int32_t>(TopOf(x, count)), 0}
                     : ExtremesOf(x, count);
  *above = std::max(*above, std::bit_cast<float>(own.above));
  *below = std::max(*below, std::bit_cast<float>(own.below));
  return own.finite();
}

bool WidenExtremes(const float* x, size_t count, size_t first, size_t block,
                   float* above, float* below) {
  bool finite = true;
  for (size_t i = 0, n = first; i < count;
       i += n, n = block, ++above, ++below) {
    n = std::min(n, count - i);
    finite &= n == 32   ? WidenOne(x + i, kFixed<32>, above, below)
              : n == 16 ? WidenOne(x + i, kFixed<16>, above, below)
              : n == 1  ? WidenOne(x + i, kFixed<1>, above, below)
                        : WidenOne(x + i, n, above, below);
  }
  return finite;
}

constexpr BlockLoops kBlockLoops = {.expand = ExpandCodes,
                                    .expand_scattered = kExpandScattered,
                                    .source_of = SourceOf,
                                    .gguf = FindGguf,

                                    .encode_nf4 = EncodeNf4,
                                    .unpack_awq = UnpackAwq,
                                    .transpose_nibbles = TransposeNibbles,
                                    .unpack_gptq = UnpackGptq,
                                    .gather = GatherFloats,
                                    .widen_extremes = WidenExtremes};

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ndbridge::inline v1::internal {

const BlockLoops& ActiveBlockLoops() {
  static constexpr const BlockLoops* kAll[] = NDBRIDGE_BY_LEVEL(kBlockLoops);
  return *kAll[static_cast<size_t>(ActiveLoops().level)];
}

}  // namespace ndbridge::inline v1::internal
#endif  // HWY_ONCE
