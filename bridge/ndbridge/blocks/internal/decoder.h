// What the decoders of all families have in common.
//
// Each decoder has `columns`, `shares_scales` and `Find`, and may have
// `ReadGroups` or `OrderRows`, which run first. Threads share one. `Find` puts
// a tile's scales and offsets into the buffers, and sets whichever other fields
// of the Codes it needs.

#ifndef NDBRIDGE_BLOCKS_INTERNAL_DECODER_H_
#define NDBRIDGE_BLOCKS_INTERNAL_DECODER_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "ndbridge/blocks/internal/tiles.h"

namespace ndbridge::inline v1::internal {

// A decoder that `shares_scales` gets the tiles of so many rows, one below the
// other, before those to their right.
inline constexpr int64_t kBandRows = 32;

// Where a tile lies.
struct TilePlace {
  int64_t row;
  int64_t column;
  int64_t count;
  int64_t first;  // Counted over all rows.
};

// One thread's work.
struct DecodeState {
  // Whether the buffers hold other data than these, which they hold next.
  bool MustLoad(int64_t key, int64_t column) {
    return std::exchange(loaded, {key, column}) != std::pair(key, column);
  }

  TileBuffers& buffers;
  std::pair<int64_t, int64_t> loaded = {-1, -1};
  // For RowDecoder: all scales and then all zero points of each row of a band.
  struct Groups {
    int64_t row = -1;
    std::vector<float> floats;
  };
  std::vector<Groups> groups = {};
  std::vector<int32_t> words = {};  // Those of a band's tiles, row by row.
};

// What the first version of GPTQ has taken off a word of zero points.
//
// A zero point of 0 does not wrap within its field. GPTQModel takes the ones
// off a whole word, so it borrows from the next column, and adding this repays
// that. AutoGPTQ sets all the word's higher bits, which no reader can undo.
// Only GPTQModel's codes of 3 bits wrap one by one, so those are left to the
// caller.
constexpr uint32_t OnesTaken(int bits) {
  return bits == 3 ? 0 : ~uint32_t{0} / ((1U << bits) - 1);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_BLOCKS_INTERNAL_DECODER_H_
