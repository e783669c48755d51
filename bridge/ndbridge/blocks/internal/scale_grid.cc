#include "ndbridge/blocks/internal/scale_grid.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace ndbridge::inline v1::internal {

ScaleGrid::ScaleGrid(absl::Span<const int64_t> shape,
                     absl::Span<const int64_t> block) {
  lengths_[0] = blocks_[0] = 1;
  rank_ = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t size = std::min(block[axis], shape[axis]);
    int64_t& length = lengths_[rank_ - 1];
    int64_t& inner = blocks_[rank_ - 1];
    if (shape[axis] == 1) continue;
    if (inner == length || (size == 1 && length % inner == 0)) {
      inner *= size;
      length *= shape[axis];
    } else {
      lengths_[rank_] = shape[axis];
      blocks_[rank_++] = size;
    }
  }
}

int64_t ScaleGrid::period() const {
  int64_t values = blocks_[rank_ - 1];
  for (size_t axis = 0; axis + 1 < rank_; ++axis) values *= lengths_[axis];
  return values;
}

int64_t ScaleGrid::ScaleOf(int64_t row, int64_t column) const {
  int64_t scale = BlockOf(column);
  int64_t stride = BlockOf(columns() - 1) + 1;
  for (size_t axis = 1; axis < rank_; row /= lengths_[axis++]) {
    scale += row % lengths_[axis] / blocks_[axis] * stride;
    stride *= BlockCount(lengths_[axis], blocks_[axis]);
  }
  return scale;
}

ScaleGrid GridOf(const BlockRep& rep) {
  const absl::Span<const int64_t> block = rep.block_shape.span();
  if (rep.format->family == BlockFamily::kLinear)
    return {rep.shape.span(), block};
  return ScaleGrid({rep.size()},
                   {block.empty() ? rep.format->values : block[0]});
}

}  // namespace ndbridge::inline v1::internal
