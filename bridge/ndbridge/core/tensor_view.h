// A tensor's memory and layout, without ownership.

#ifndef NDBRIDGE_CORE_TENSOR_VIEW_H_
#define NDBRIDGE_CORE_TENSOR_VIEW_H_

#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "ndbridge/core/device.h"
#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1 {

enum class Order : uint8_t {
  kAny,  // Any strides.
  kC,    // Dense, last axis fastest.
  kF,    // Dense, first axis fastest.
};

// Borrows everything that it points to: it is valid as long as the Tensor or
// Borrowed that it came from. Cheap to copy, and safe to read on any thread.
// The methods cannot fail on a view that ndbridge made.
struct TensorView {
  void* data = nullptr;  // The first element. May be null if there is none.
  DType dtype = DType::kFloat32;
  bool writable = false;
  // Sub-byte elements share bytes, the first in the lowest bits. Packed data
  // is always in C order, and its strides count elements. Otherwise each
  // element has a byte of its own, as in ml_dtypes.
  bool packed = false;
  Device device = {};
  absl::Span<const int64_t> shape = {};
  // One for each axis. Strides may be zero or negative, and mean nothing on
  // an axis of length 1 or in an empty tensor.
  absl::Span<const int64_t> byte_strides = {};

  size_t rank() const { return shape.size(); }

  // The number of elements.
  int64_t size() const {
    int64_t count = 1;
    for (int64_t length : shape) count *= length;
    return count;
  }

  // The bytes that the elements would fill if they were dense.
  int64_t nbytes() const;

  // Whether the elements lie in `order`. Always true for Order::kAny.
  bool HasOrder(Order order) const;
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_TENSOR_VIEW_H_
