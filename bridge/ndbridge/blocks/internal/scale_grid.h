// Which scale of a block format belongs to which value. Any thread.

#ifndef NDBRIDGE_BLOCKS_INTERNAL_SCALE_GRID_H_
#define NDBRIDGE_BLOCKS_INTERNAL_SCALE_GRID_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "ndbridge/blocks/internal/parts.h"
#include "ndbridge/core/dims.h"

namespace ndbridge::inline v1::internal {

// Values as rows, and the scales that belong to them. Axes are joined wherever
// that keeps each value with its scale, so that the rows are long.
class ScaleGrid {
 public:
  // The shape is not empty.
  ScaleGrid(absl::Span<const int64_t> shape, absl::Span<const int64_t> block) {
    lengths_[0] = blocks_[0] = 1;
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

  int64_t columns() const { return lengths_[0]; }
  int64_t block() const { return blocks_[0]; }  // Along a row.
  // Whether the next row often has the same scales.
  bool shares_scales() const { return rank_ > 1 && blocks_[1] > 1; }
  // So many values, from a multiple of it, have scales that no others have.
  int64_t period() const {
    int64_t values = blocks_[rank_ - 1];
    for (size_t axis = 0; axis + 1 < rank_; ++axis) values *= lengths_[axis];
    return values;
  }

  // The number of a block within its row. Most blocks are a power of two, and
  // dividing is slow.
  int64_t BlockOf(int64_t column) const {
    const auto size = static_cast<uint64_t>(block());
    return (size & (size - 1)) == 0 ? column >> std::countr_zero(size)
                                    : column / block();
  }

  // The number of a value's scale.
  int64_t ScaleOf(int64_t row, int64_t column) const {
    int64_t scale = BlockOf(column);
    int64_t stride = BlockOf(columns() - 1) + 1;
    for (size_t axis = 1; axis < rank_; row /= lengths_[axis++]) {
      scale += row % lengths_[axis] / blocks_[axis] * stride;
      stride *= BlockCount(lengths_[axis], blocks_[axis]);
    }
    return scale;
  }

  // Copies the scales of `count` values from `column` on, which `compact` holds
  // from the first of them, into one for every `step` values.
  template <class T>
  void Spread(const T* compact, int64_t column, int64_t count, int64_t step,
              T* spread) const {
    // The usual blocks have 32, 64 or 128 values.
    const int64_t blocks = BlockOf(count);
    if (blocks * block() == count && BlockOf(column) * block() == column) {
      if (block() == 2 * step) return RepeatEach<2>(compact, blocks, spread);
      if (block() == 4 * step) return RepeatEach<4>(compact, blocks, spread);
      if (block() == 8 * step) return RepeatEach<8>(compact, blocks, spread);
    }
    const int64_t total = (count + step - 1) / step;
    const int64_t each = (block() - 1) / step + 1;
    int64_t left = (block() - column % block() - 1) / step + 1;
    for (int64_t i = 0; i < total; left = each, ++compact) {
      const T scale = *compact;
      for (const int64_t end = std::min(total, i + left); i < end; ++i)
        spread[i] = scale;
    }
  }

  // How many scales those values have.
  int64_t ScalesAt(int64_t column, int64_t count) const {
    return BlockOf(column + count - 1) - BlockOf(column) + 1;
  }

 private:
  template <int64_t kTimes, class T>
  static void RepeatEach(const T* values, int64_t count, T* repeated) {
    for (int64_t i = 0; i < count; ++i)
      std::fill_n(repeated + kTimes * i, kTimes, T{values[i]});
  }

  // Innermost first.
  size_t rank_ = 1;
  int64_t lengths_[kMaxRank];
  int64_t blocks_[kMaxRank];
};

// That of a format with `values` and scales. The tensor is not empty.
inline ScaleGrid GridOf(const BlockRep& rep) {
  const absl::Span<const int64_t> block = rep.block_shape.span();
  if (rep.format->family == BlockFamily::kLinear)
    return {rep.shape.span(), block};
  return ScaleGrid({rep.size()},
                   {block.empty() ? rep.format->values : block[0]});
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_BLOCKS_INTERNAL_SCALE_GRID_H_
