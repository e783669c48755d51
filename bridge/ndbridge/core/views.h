// Functions that make a view: a tensor that shows the memory of another tensor
// in a new layout. They may be called on any thread.
//
// They never copy or read an element, so they work on any device. A view keeps
// its parent's memory alive, and inherits the parent's read-only flag,
// ReadyEvent, device, packing and scale. A view of a view refers directly to
// the original tensor, so a chain of views takes no more memory than one.
//
// Every function fails with InvalidArgument for a null tensor or an unsuitable
// argument, and with ResourceExhausted if memory runs out. If only a copy could
// have the requested layout, it fails with FailedPrecondition, and
// RequiredCopyReason says why.

#ifndef NDBRIDGE_CORE_VIEWS_H_
#define NDBRIDGE_CORE_VIEWS_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/core/tensor_spec.h"

namespace ndbridge::inline v1 {

// One item of an index for Slice, with the meaning that it has in NumPy. This
// is a plain value. NumPy's `t[2, 1:]` is written as:
//
//   Slice(t, {Index::At(2), Index::Range(1)})
struct Index {
  enum class Kind : int64_t { kRange, kAt, kNewAxis, kEllipsis };

  // Stands for an omitted part of a range, such as the stop in `1:`.
  static constexpr int64_t kOpen = INT64_MIN;

  // `start:stop:step`.
  static constexpr Index Range(int64_t start = kOpen, int64_t stop = kOpen,
                               int64_t step = 1) {
    return {Kind::kRange, start, stop, step};
  }
  // Selects one position, and removes the axis.
  static constexpr Index At(int64_t position) {
    return {Kind::kAt, position, 0, 0};
  }
  // Inserts an axis of length 1, like `None`.
  static constexpr Index NewAxis() { return {Kind::kNewAxis, 0, 0, 0}; }
  // Stands for all the axes that the other items do not index, like `...`.
  static constexpr Index Ellipsis() { return {Kind::kEllipsis, 0, 0, 0}; }

  Kind kind;
  int64_t start;
  int64_t stop;
  int64_t step;
};

// Returns `tensor[indices]`. Fails with OutOfRange for a position outside its
// axis.
//
// A slice of packed data must be contiguous and start on a whole byte. If it
// shares its last byte with elements outside the slice, it is read-only.
absl::StatusOr<Tensor> Slice(const Tensor& tensor,
                             absl::Span<const Index> indices);

// Returns the same elements, taken in C order, with another shape. One length
// may be -1, and is then computed from the others. If the tensor has scales
// along an axis, that axis cannot be split or merged with another.
absl::StatusOr<Tensor> Reshape(const Tensor& tensor, const Dims& shape);

// Reverses the axes.
absl::StatusOr<Tensor> Transpose(const Tensor& tensor);

// Axis `i` of the result is axis `axes[i]` of `tensor`. Negative numbers count
// from the last axis.
absl::StatusOr<Tensor> Transpose(const Tensor& tensor, const Dims& axes);

// Repeats the elements to fill `shape`, by NumPy's broadcasting rule. The
// result is read-only.
absl::StatusOr<Tensor> BroadcastTo(const Tensor& tensor, const Dims& shape);

// Reinterprets the tensor's bits as `dtype`. If the two dtypes differ in size,
// the last axis must be contiguous, and its length changes. `packed` says
// whether the result packs elements of fewer than 8 bits. By default it does if
// `tensor` is packed. A tensor with a scale can change only between a quantized
// type and its storage type, such as qint8 and int8.
absl::StatusOr<Tensor> BitCast(const Tensor& tensor, DType dtype,
                               std::optional<bool> packed = std::nullopt);

// Returns a tensor in C order that starts `offset` bytes into `bytes`, for
// example one weight of a mapped file. `bytes` must be a contiguous,
// one-dimensional tensor of int8 or uint8 without a scale, and the result must
// fit inside it.
//
// Like the result of BitCast, the result may be misaligned. Conform makes an
// aligned copy if you need one.
absl::StatusOr<Tensor> Piece(const Tensor& bytes, int64_t offset, DType dtype,
                             const Dims& shape, bool packed = false);

// Returns one field of a tensor of records. The axes of a sub-array come after
// the tensor's. A field of a packed record may be misaligned.
absl::StatusOr<Tensor> SelectField(const Tensor& tensor, std::string_view name);

// Returns a view whose quantization is `scale`, or that has none if `scale` is
// nullopt. The stored values do not change. Fails with OutOfRange for a zero
// point that does not fit the dtype.
absl::StatusOr<Tensor> WithQuantization(const Tensor& tensor,
                                        std::optional<Quantization> scale);

// Returns a view of the stored values, without the tensor's scale if it has
// one. This is the way to give them to code that knows nothing of scales.
inline absl::StatusOr<Tensor> Stored(const Tensor& tensor) {
  return WithQuantization(tensor, std::nullopt);
}

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_VIEWS_H_
