// What decoding and encoding share. Both work on tiles of float32 that stay in
// the first-level cache, so neither needs a temporary of the tensor's size.

#ifndef NDBRIDGE_BLOCKS_INTERNAL_TILES_H_
#define NDBRIDGE_BLOCKS_INTERNAL_TILES_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "ndbridge/blocks/internal/parts.h"
#include "ndbridge/convert/internal/converter.h"
#include "ndbridge/core/internal/waiter.h"
#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1::internal {

// The most values in a tile. It is a multiple of every fixed block.
inline constexpr int64_t kTileValues = 1024;

// One thread's buffers. Each has room for a last step that overshoots.
struct alignas(64) TileBuffers {
  static constexpr size_t kRoom = kTileValues + 80;

  float values[kRoom];
  float scales[kRoom];
  float zeros[kRoom];
  float loaded[kRoom];
  int32_t words[2][kRoom];
  char codes[kRoom];
  char bytes[8 * kRoom];  // For FloatPort alone.
};

// Reads or writes the elements of a valid host view as float32, at most a tile
// at a time. They are counted in C order. Threads may share one.
class FloatPort {
 public:
  static FloatPort Reading(const TensorView& view) {
    return {view, view.dtype, DType::kFloat32, {}};
  }
  static FloatPort Writing(const TensorView& view, const Conversion& how = {}) {
    return {view, DType::kFloat32, view.dtype, how};
  }

  // The floats, which are in the view itself or else in `room`.
  const float* Read(int64_t first, int64_t count, float* room,
                    TileBuffers& buffers) const;

  // Packed data must be written upwards, from a whole byte.
  void Write(int64_t first, int64_t count, const float* floats,
             TileBuffers& buffers) const;

  // Where an element lies, if the view is dense. Otherwise null.
  char* At(int64_t index) const {
    return dense_ ? data_ + index * itemsize_ : nullptr;
  }

 private:
  FloatPort(const TensorView& view, DType from, DType to,
            const Conversion& how);

  void Move(int64_t first, int64_t count, char* buffer, bool into_view) const;

  Converter converter_;
  char* data_;
  int64_t itemsize_;
  int packed_bits_;  // 0 if it is not packed.
  bool aligned_;
  bool dense_;
  // Innermost first. Axes that continue each other are joined.
  size_t rank_ = 0;
  int64_t lengths_[kMaxRank];
  int64_t strides_[kMaxRank];
};

// Values as rows, and the scales that belong to them. Axes are joined wherever
// that keeps each value with its scale, so that the rows are long.
class ScaleGrid {
 public:
  // The shape is not empty.
  ScaleGrid(absl::Span<const int64_t> shape, absl::Span<const int64_t> block);

  int64_t columns() const { return lengths_[0]; }
  int64_t block() const { return blocks_[0]; }  // Along a row.
  // Whether the next row often has the same scales.
  bool shares_scales() const { return rank_ > 1 && blocks_[1] > 1; }
  // So many values, from a multiple of it, have scales that no others have.
  int64_t period() const;

  int64_t FirstScaleOfRow(int64_t row) const;

  // Copies the scales of `count` values from `column` on, which `compact` holds
  // from the first of them, into one for every `step` values.
  template <class T>
  void Spread(const T* compact, int64_t column, int64_t count, int64_t step,
              T* spread) const;

  // How many scales those values have.
  int64_t ScalesAt(int64_t column, int64_t count) const {
    return BlockOf(column + count - 1) - BlockOf(column) + 1;
  }

  // Most blocks are a power of two, and dividing is slow.
  int64_t BlockOf(int64_t column) const {
    const auto size = static_cast<uint64_t>(block());
    return (size & (size - 1)) == 0 ? column >> std::countr_zero(size)
                                    : column / block();
  }

 private:
  // Innermost first.
  size_t rank_ = 0;
  int64_t lengths_[kMaxRank];
  int64_t blocks_[kMaxRank];
};

// That of a format with `values` and scales. The tensor is not empty.
ScaleGrid GridOf(const BlockRep& rep);

// The one element of a part on the host.
float OnlyFloat(const TensorView& view);

// Calls `work(begin, end, buffers)` for pieces of [0, count) that start on
// multiples of `unit`, on the copy pool. `bytes` is the size of the whole job.
absl::Status ShareTiles(
    int64_t count, int64_t unit, int64_t bytes, Waiter waiter,
    absl::FunctionRef<absl::Status(int64_t, int64_t, TileBuffers&)> work);

template <int64_t kTimes, class T>
void RepeatEach(const T* values, int64_t count, T* repeated) {
  for (int64_t i = 0; i < count; ++i)
    std::fill_n(repeated + kTimes * i, kTimes, T{values[i]});
}

template <class T>
void ScaleGrid::Spread(const T* compact, int64_t column, int64_t count,
                       int64_t step, T* spread) const {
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

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_BLOCKS_INTERNAL_TILES_H_
