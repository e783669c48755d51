// The decoder of unsigned codes whose groups lie along each row: grouped_uint,
// and the transposes of GPTQ and AWQ. decoder.h describes its interface.

#ifndef NDBRIDGE_BLOCKS_INTERNAL_ROW_DECODER_H_
#define NDBRIDGE_BLOCKS_INTERNAL_ROW_DECODER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "ndbridge/blocks/internal/block_loops.h"
#include "ndbridge/blocks/internal/decoder.h"
#include "ndbridge/blocks/internal/group_port.h"
#include "ndbridge/blocks/internal/parts.h"
#include "ndbridge/blocks/internal/scale_grid.h"
#include "ndbridge/blocks/internal/tiles.h"
#include "ndbridge/convert/internal/loops.h"

namespace ndbridge::inline v1::internal {

class RowDecoder {
 public:
  // `rep` is not empty, and outlives the decoder. `g_idx` is from ReadGroups,
  // or else empty.
  RowDecoder(const BlockRep& rep, std::vector<int32_t> g_idx);

  int64_t columns() const { return grid_.columns(); }
  // Neighbouring rows of a transposed format share their cache lines.
  int64_t band_rows() const { return word_groups_.has_value() ? kBandRows : 1; }

  void Find(const TilePlace& at, DecodeState& state, Codes& codes) const;

  // A faster way than tiles for the usual layers of GPTQ whose `g_idx` scatters
  // the groups. The second may run only if the first is true.
  bool PrefersColumns(const TensorView& destination) const;
  absl::Status DecodeByColumns(const TensorView& destination,
                               Waiter waiter) const;

 private:
  int64_t rows() const { return rep_.shape.span()[0]; }
  // That of DecodeState::by_group. The extra cache line spreads the groups over
  // the cache's sets.
  int64_t group_pitch() const { return 2 * window_rows_ + 16; }

  // These load the window that has `row`, and the band that begins at `top`.
  void LoadByRow(int64_t row, DecodeState& state) const;
  void LoadByGroup(int64_t top, DecodeState& state) const;
  void FindCodes(const TilePlace& at, DecodeState& state, Codes& codes) const;
  // The codes of a tile of a transposed format, as one stream of bits.
  const char* StreamOfTile(const TilePlace& at, DecodeState& state) const;
  // Gives `to` the streams of all the tiles above and below that one.
  void TransposeGptq(const TilePlace& at, Plane to) const;
  void TransposeAwq(const TilePlace& at, Plane to, TileBuffers& buffers) const;

  const BlockLoops& block_loops_ = ActiveBlockLoops();
  const Loops& loops_ = ActiveLoops();
  const BlockRep& rep_;
  const TensorView& values_;
  int bits_;
  int64_t groups_;       // In a row.
  int64_t window_rows_;  // So many rows have their scales loaded at once.
  ScaleGrid grid_;       // Of one row.
  FloatPort value_port_;
  CodeTable table_ = TableOf(DType::kUInt4);
  std::optional<GroupPort> word_groups_;  // GPTQ's and AWQ's.
  std::optional<FloatPort> scales_;       // Otherwise these two.
  std::optional<FloatPort> zeros_;
  std::vector<int32_t> g_idx_;  // Padded to a multiple of kExpandStep.
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_BLOCKS_INTERNAL_ROW_DECODER_H_
