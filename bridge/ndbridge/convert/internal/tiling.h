// A copy between two unpacked layouts, cut into two-dimensional tiles.

#ifndef NDBRIDGE_CONVERT_INTERNAL_TILING_H_
#define NDBRIDGE_CONVERT_INTERNAL_TILING_H_

#include <cstddef>
#include <cstdint>

#include "ndbridge/convert/internal/converter.h"
#include "ndbridge/core/dims.h"

namespace ndbridge::inline v1::internal {

// How far one step along an axis moves in each operand.
struct Axis {
  int64_t length;
  int64_t to;
  int64_t from;
  int64_t channel;  // In the scales: 0 or 1.
};

struct CopyJob {
  char* to;
  char* from;
  int64_t channel;
  int to_size;
  int from_size;
  bool dry_run;
  size_t rank;
  Axis axes[kMaxRank];  // None is empty. Their order does not matter.
};

enum class CopyResult : uint8_t { kDone, kOverflow, kNoMemory };

// Leaves the fewest axes, from the largest stride in the destination down.
void SimplifyAxes(CopyJob& job);

// Runs `job`, which it reorders, on several threads if it is large.
CopyResult RunTiles(CopyJob& job, const Converter& converter);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_TILING_H_
