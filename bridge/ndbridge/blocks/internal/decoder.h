// What the decoders of all families have in common.
//
// Each decoder has `columns`, `band_rows` and `Find`, and may have `RowOrder`
// or `takes_long_tiles`. Threads share one. It gets the tiles of `band_rows`
// rows, one below the other, before those to their right. `Find` sets whichever
// fields of the Codes it needs.

#ifndef NDBRIDGE_BLOCKS_INTERNAL_DECODER_H_
#define NDBRIDGE_BLOCKS_INTERNAL_DECODER_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "ndbridge/blocks/internal/block_loops.h"
#include "ndbridge/blocks/internal/scale_grid.h"
#include "ndbridge/blocks/internal/tiles.h"
#include "ndbridge/convert/internal/converter.h"
#include "ndbridge/convert/internal/loops.h"

namespace ndbridge::inline v1::internal {

// The `band_rows` of a decoder whose neighbouring rows share their scales, or
// their cache lines.
inline constexpr int64_t kBandRows = 128;

// Where a tile lies.
struct TilePlace {
  int64_t row;
  int64_t column;
  int64_t count;
  int64_t first;     // Counted over all rows.
  int64_t next_row;  // Of the next tile in its band, or else its own.
};

// One thread's work.
struct DecodeState {
  // Whether the buffers hold other data than these, which they hold next.
  bool MustLoad(int64_t key, int64_t column) {
    return std::exchange(loaded, {key, column}) != std::pair(key, column);
  }

  TileBuffers& buffers;
  std::pair<int64_t, int64_t> loaded = {-1, -1};
  // The scales, or for RowDecoder the rows, whose floats are at hand.
  int64_t window_begin = 0;
  int64_t window_end = 0;
  bool window_is_exact = false;  // As for Codes::kExact.
  // The rest is for RowDecoder. These two hold the window's scales and then its
  // zero points, for each row or for each group.
  std::vector<float> by_row = {};
  std::vector<float> by_group = {};
  std::vector<char> streams = {};  // The codes of a band's tiles, row by row.
};

// Whether the values of a tile share their scales in whole steps.
inline bool SharesInSteps(const ScaleGrid& grid) {
  return grid.block() == grid.columns() || grid.block() % kScaleStep == 0;
}

// Whether a tile can use its scales as they lie, with Codes::scale_shift.
inline bool SharesByShift(const ScaleGrid& grid) {
  const int64_t block = grid.block();
  return block == grid.columns() ||
         (block >= kScaleStep && (block & (block - 1)) == 0);
}

// Sets the form, scales and offsets of a tile whose scales begin at `scales`,
// and whose zero points, unless they are null, at `zeros`.
inline void SetScales(const ScaleGrid& grid, const float* scales,
                      const float* zeros, const TilePlace& at,
                      TileBuffers& buffers, Codes& codes) {
  const bool in_steps = SharesInSteps(grid);
  codes.form = !in_steps          ? Codes::kEach
               : zeros != nullptr ? Codes::kZeroFirst
                                  : Codes::kScale;
  if (SharesByShift(grid)) {
    const int64_t block =
        grid.block() == grid.columns() ? kLongTileValues : grid.block();
    codes.scale_shift =
        std::countr_zero(static_cast<uint64_t>(block / kScaleStep));
    codes.scales = scales;
    if (zeros != nullptr) codes.offsets = zeros;
    return;
  }
  const int64_t step = in_steps ? kScaleStep : 1;
  grid.Spread(scales, at.column, at.count, step, buffers.scales);
  if (zeros != nullptr)
    grid.Spread(zeros, at.column, at.count, step, buffers.zeros);
}

// The codes of a tile, as Codes::kNibbles has them. The tile begins at number
// `first` of the packed codes at `data`.
inline const char* NibblesOfTile(const char* data, int64_t first, int64_t count,
                                 TileBuffers& buffers) {
  if (first % 2 == 0 && count % kExpandStep == 0) return data + first / 2;
  if (first % 2 == 0) {
    std::copy_n(data + first / 2, (count + 1) / 2, buffers.codes);
  } else {
    auto* bytes = reinterpret_cast<char*>(buffers.values);
    ActiveLoops().unpack(4, data, bytes, first, count);
    ActiveLoops().pack(4, bytes, buffers.codes, 0, count);
  }
  return buffers.codes;
}

// What the codes of a dtype of four bits stand for.
inline CodeTable TableOf(DType dtype) {
  char codes[16];
  float floats[16];
  std::iota(codes, codes + 16, 0);
  Converter(dtype, DType::kFloat32, {})
      .Run(codes, reinterpret_cast<char*>(floats), 16, 0, 0);
  return CodeTable(floats);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_BLOCKS_INTERNAL_DECODER_H_
