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
#include "ndbridge/blocks/internal/parts.h"
#include "ndbridge/blocks/internal/scale_grid.h"
#include "ndbridge/blocks/internal/tiles.h"

namespace ndbridge::inline v1::internal {

class RowDecoder {
 public:
  // `rep` is not empty, and outlives the decoder.
  explicit RowDecoder(const BlockRep& rep);

  int64_t columns() const { return grid_.columns(); }
  // Neighbouring rows of a transposed format share their cache lines.
  bool shares_scales() const { return rep_.format->transposed; }

  // Makes a checked copy of `g_idx`.
  absl::Status ReadGroups();

  absl::Status Find(const TilePlace& at, DecodeState& state,
                    Codes& codes) const;

 private:
  // The scales of a row, and after them its zero points.
  const float* GroupsOfRow(int64_t row, DecodeState& state) const;
  void LoadWordZeros(int64_t row, float* zeros) const;
  void FindCodes(const TilePlace& at, DecodeState& state, Codes& codes) const;
  // The words of `qweight` that hold a tile's codes, side by side.
  const char* WordsOfTile(const TilePlace& at, DecodeState& state) const;

  const BlockLoops& block_loops_ = ActiveBlockLoops();
  const BlockRep& rep_;
  const TensorView& values_;
  const TensorView* word_zeros_ = nullptr;  // GPTQ's and AWQ's.
  int bits_;
  int64_t groups_;  // In a row.
  ScaleGrid grid_;  // Of one row.
  FloatPort value_port_;
  FloatPort scales_;
  std::optional<FloatPort> zeros_;
  std::vector<int32_t> g_idx_;  // Padded to a multiple of kExpandStep.
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_BLOCKS_INTERNAL_ROW_DECODER_H_
