// A transfer's two operands, and how they are cut to fit a staging buffer.

#ifndef NDBRIDGE_CONVERT_INTERNAL_SLAB_H_
#define NDBRIDGE_CONVERT_INTERNAL_SLAB_H_

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1::internal {

// The same elements on a GPU and elsewhere, with the axes turned and sorted so
// that the GPU's strides fall, and none is negative.
class Slab {
 public:
  // For valid, unpacked views of one shape that are not empty.
  Slab(const TensorView& gpu, const TensorView& other);

  // The GPU's elements lie in runs: the axes from `first_axis` on span `width`
  // bytes, and the gaps within are cheaper to copy than to skip.
  struct Runs {
    size_t first_axis;
    int64_t width;
    int64_t bytes;  // Of all runs.
  };
  Runs runs() const;

  // Whether the GPU's elements fill their bytes, each once.
  bool dense() const { return gpu().HasOrder(Order::kC); }
  // Whether the other side's also lie in the same way.
  bool alike() const { return dense() && other().HasOrder(Order::kC); }

  // Both point into this object.
  TensorView gpu() const;
  TensorView other() const;

  // The GPU's elements, as they lie in `buffer` with these strides.
  TensorView Staged(char* buffer, const int64_t* strides) const;

  // Shrinks to each of its pieces in turn. Their runs take at most `limit`
  // bytes, which holds an element.
  absl::Status ForEachPiece(int64_t limit,
                            absl::FunctionRef<absl::Status()> visit);

 private:
  TensorView gpu_;  // Neither has a shape or strides of its own.
  TensorView other_;
  size_t rank_ = 0;
  int64_t shape_[kMaxRank];
  int64_t gpu_strides_[kMaxRank];
  int64_t other_strides_[kMaxRank];
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_SLAB_H_
