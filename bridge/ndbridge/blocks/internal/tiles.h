// The tiles of float32 on which decoding and encoding work. They stay in the
// first-level cache, so neither needs a temporary of the tensor's size.

#ifndef NDBRIDGE_BLOCKS_INTERNAL_TILES_H_
#define NDBRIDGE_BLOCKS_INTERNAL_TILES_H_

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "ndbridge/blocks/internal/block_loops.h"
#include "ndbridge/convert/internal/converter.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/internal/waiter.h"
#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1::internal {

// One thread's buffers. Each has room for a last step that overshoots.
struct alignas(64) TileBuffers {
  static constexpr size_t kRoom = kTileValues + 80;

  float values[kRoom];
  float scales[kRoom];
  float zeros[kRoom];
  float loaded[kRoom];
  float window[2][kRoom];  // Scales and zero points, for many tiles.
  int32_t words[2][kRoom];
  char bytes[16 * kRoom];  // Any call of a FloatPort may overwrite these.
  char codes[kRoom + kLongTileValues - kTileValues];
};

// Reads or writes the elements of a valid host view as float32, at most a tile
// at a time. They are counted in C order. Threads may share one.
class FloatPort {
 public:
  static FloatPort Reading(const TensorView& view, const Conversion& how = {}) {
    return {view, view.dtype, DType::kFloat32, how};
  }
  static FloatPort Writing(const TensorView& view, const Conversion& how = {}) {
    return {view, DType::kFloat32, view.dtype, how};
  }

  // The floats, which are in the view itself or else in `room`.
  const float* Read(int64_t first, int64_t count, float* room,
                    TileBuffers& buffers) const;

  // The same for any `count`, always into `floats`.
  void ReadInto(int64_t first, int64_t count, float* floats,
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

// The one element of a part on the host.
float OnlyFloat(const TensorView& view);

// Calls `work(begin, end, buffers)` for pieces of [0, count) that start on
// multiples of `unit`, on the copy pool. `bytes` is the size of the whole job.
absl::Status ShareTiles(
    int64_t count, int64_t unit, int64_t bytes, Waiter waiter,
    absl::FunctionRef<absl::Status(int64_t, int64_t, TileBuffers&)> work);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_BLOCKS_INTERNAL_TILES_H_
