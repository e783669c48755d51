// Arithmetic on layouts that have passed validate.h. Any thread.

#ifndef NDBRIDGE_CORE_INTERNAL_LAYOUT_H_
#define NDBRIDGE_CORE_INTERNAL_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/tensor_spec.h"
#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1::internal {

// The view of a valid spec. It may point into `spec` and `dense_strides`.
TensorView ViewOf(const TensorSpec& spec, int64_t (&dense_strides)[kMaxRank]);

// The layout of a new tensor, without data. It points into `shape` and
// `strides`.
absl::StatusOr<TensorView> DenseView(DType dtype, const Dims& shape,
                                     Order order, bool packed,
                                     int64_t (&strides)[kMaxRank]);
void DenseView(DType, Dims&&, Order, bool, int64_t (&)[kMaxRank]) = delete;

// For a valid shape. Order::kAny means Order::kC.
void FillDenseStrides(absl::Span<const int64_t> shape, int64_t itemsize,
                      Order order, int64_t* strides);

inline int64_t DenseBytes(DType dtype, bool packed, int64_t count) {
  const DTypeInfo& info = Info(dtype);
  if (!packed) return count * info.itemsize();
  return count / 8 * info.bits + (count % 8 * info.bits + 7) / 8;
}

// Whether every element's address is a multiple of `alignment`, a power of two.
inline bool ElementsAreAligned(const TensorView& view, size_t alignment) {
  auto bits = reinterpret_cast<uintptr_t>(view.data);
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1) bits |= view.byte_strides[axis];
  }
  return (bits & (alignment - 1)) == 0 || view.size() == 0;
}
// The same for the alignment of the dtype.
inline bool ElementsAreAligned(const TensorView& view) {
  return ElementsAreAligned(view, Info(view.dtype).alignment());
}

// Whether the first element, if there is one, is at a multiple of `alignment`,
// which is a power of two. If that divides the size of a record, all elements
// must be, since a struct may need more alignment than its fields do.
inline bool StartIsAligned(const TensorView& view, size_t alignment) {
  if (!IsInTable(view.dtype) &&
      (Info(view.dtype).itemsize() & (alignment - 1)) == 0) [[unlikely]] {
    return ElementsAreAligned(view, alignment);
  }
  return (reinterpret_cast<uintptr_t>(view.data) & (alignment - 1)) == 0 ||
         view.size() == 0;
}

// `wanted` has a length for each axis of `shape`, and -1 accepts any.
inline bool HasLengths(absl::Span<const int64_t> shape, const int64_t* wanted) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (wanted[axis] != -1 && wanted[axis] != shape[axis]) return false;
  }
  return true;
}

// Whether the fastest axis of `order` is dense, and each step along a slower
// axis goes forwards, past all that lies inside it.
bool HasPitchedOrder(const TensorView& view, Order order);

// The addresses [begin, end) that a valid view spans.
struct Extent {
  static Extent Of(const void* data, size_t bytes) {
    const auto first = reinterpret_cast<uintptr_t>(data);
    return {first, first + bytes};
  }

  bool Contains(const Extent& part) const {
    return begin <= part.begin && part.end <= end;
  }

  uintptr_t begin;
  uintptr_t end;
};
Extent ExtentOf(const TensorView& view);

// The smallest and largest values of an integer dtype.
struct IntegerRange {
  int64_t min;
  uint64_t max;
};
IntegerRange RangeOf(DType dtype);

std::string FormatDims(absl::Span<const int64_t> dims);  // "(2, 3)"
std::string Summary(const TensorView& view);  // "float32 of shape (2, 3)"

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_LAYOUT_H_
