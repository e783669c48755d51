// A tensor's memory and layout, without ownership.

#ifndef NDBRIDGE_CORE_TENSOR_VIEW_H_
#define NDBRIDGE_CORE_TENSOR_VIEW_H_

#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "ndbridge/core/device.h"
#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1 {

// How the elements are arranged in memory.
enum class Order : uint8_t {
  // Any strides.
  kAny,
  // Contiguous, with the last axis varying fastest (row-major).
  kC,
  // Contiguous, with the first axis varying fastest (column-major).
  kF,
};

// A tensor's data pointer, dtype, shape and strides. A view owns nothing, so it
// is valid only as long as the Tensor or Borrowed that it came from. It is
// cheap to copy, and safe to read on any thread. The methods cannot fail on a
// view that ndbridge made.
struct TensorView {
  // The address of the first element. It may be null in an empty tensor.
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  bool writable = false;
  // If true, elements of fewer than 8 bits share bytes, with the first element
  // in the lowest bits. Packed data is always in C order, and its strides count
  // elements instead of bytes. If false, each such element has a byte of its
  // own, as in ml_dtypes.
  bool packed = false;
  Device device = {};
  absl::Span<const int64_t> shape = {};
  // The distance in bytes between neighbouring elements along each axis. A
  // stride may be zero or negative. It means nothing on an axis of length 1 or
  // in an empty tensor.
  absl::Span<const int64_t> byte_strides = {};
  // Whether the elements are the stored values of a tensor that has a scale. A
  // function that would take them for real values refuses the view.
  bool scaled = false;

  size_t rank() const { return shape.size(); }

  // The number of elements.
  int64_t size() const {
    int64_t count = 1;
    for (int64_t length : shape) count *= length;
    return count;
  }

  // The number of bytes that the elements would fill if they were contiguous.
  int64_t nbytes() const;

  // Whether the elements lie in `order`. Always true for Order::kAny.
  bool HasOrder(Order order) const;
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_TENSOR_VIEW_H_
