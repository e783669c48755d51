#include "ndbridge/core/tensor_view.h"

#include <cstddef>
#include <cstdint>

#include "ndbridge/core/internal/layout.h"

namespace ndbridge::inline v1 {

int64_t TensorView::nbytes() const {
  return internal::DenseBytes(dtype, packed, size());
}

bool TensorView::HasOrder(Order order) const {
  if (order == Order::kAny) return true;
  int64_t expected = Info(dtype).itemsize();
  for (size_t i = 0; i < rank(); ++i) {
    const size_t axis = order == Order::kC ? rank() - 1 - i : i;
    if (shape[axis] != 1 && byte_strides[axis] != expected) return size() == 0;
    expected *= shape[axis];
  }
  return true;
}

}  // namespace ndbridge::inline v1
