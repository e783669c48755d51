#include "ndbridge/core/internal/layout.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/validate.h"

namespace ndbridge::inline v1::internal {

TensorView ViewOf(const TensorSpec& spec, int64_t (&dense_strides)[kMaxRank]) {
  TensorView view = {.data = const_cast<void*>(spec.data),
                     .dtype = spec.dtype,
                     .writable = spec.writable,
                     .packed = spec.packed,
                     .device = spec.device,
                     .shape = spec.shape.span(),
                     .byte_strides = spec.byte_strides.span()};
  if (view.byte_strides.empty()) {
    FillDenseStrides(view.shape, Info(view.dtype).itemsize(), Order::kC,
                     dense_strides);
    view.byte_strides = {dense_strides, view.rank()};
  }
  return view;
}

absl::StatusOr<TensorView> DenseView(DType dtype, const Dims& shape,
                                     Order order, bool packed,
                                     int64_t (&strides)[kMaxRank]) {
  NDBRIDGE_RETURN_IF_ERROR(CheckFits(shape, "length"));
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(dtype, shape.span()));
  FillDenseStrides(shape.span(), Info(dtype).itemsize(), order, strides);
  const TensorView view = {.dtype = dtype,
                           .packed = packed,
                           .shape = shape.span(),
                           .byte_strides = {strides, shape.span().size()}};
  NDBRIDGE_RETURN_IF_ERROR(CheckPacking(view));
  return view;
}

void FillDenseStrides(absl::Span<const int64_t> shape, int64_t itemsize,
                      Order order, int64_t* strides) {
  int64_t stride = itemsize;
  for (size_t i = 0; i < shape.size(); ++i) {
    const size_t axis = order == Order::kF ? i : shape.size() - 1 - i;
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
}

bool HasPitchedOrder(const TensorView& view, Order order) {
  if (view.HasOrder(order)) return true;  // So has an empty view.
  const int64_t itemsize = Info(view.dtype).itemsize();
  int64_t inside = itemsize;
  for (size_t i = 0; i < view.rank(); ++i) {
    const size_t axis = order == Order::kC ? view.rank() - 1 - i : i;
    if (view.shape[axis] == 1) continue;
    const int64_t stride = view.byte_strides[axis];
    // A library takes a pitch in elements.
    if (i == 0 ? stride != inside : stride < inside || stride % itemsize != 0)
      return false;
    inside += stride * (view.shape[axis] - 1);
  }
  return true;
}

Extent ExtentOf(const TensorView& view) {
  const auto start = reinterpret_cast<uintptr_t>(view.data);
  if (view.packed || view.size() == 0) return {start, start + view.nbytes()};
  Extent extent = {start, start + Info(view.dtype).itemsize()};
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    const int64_t reach = (view.shape[axis] - 1) * view.byte_strides[axis];
    (reach < 0 ? extent.begin : extent.end) += reach;
  }
  return extent;
}

IntegerRange RangeOf(DType dtype) {
  const DTypeInfo& info = Info(dtype);
  const uint64_t ones = ~uint64_t{0} >> (64 - info.bits);
  if (info.kind != DTypeKind::kSigned) return {0, ones};
  return {-static_cast<int64_t>(ones >> 1) - 1, ones >> 1};
}

std::string FormatDims(absl::Span<const int64_t> dims) {
  return absl::StrCat("(", absl::StrJoin(dims, ", "),
                      dims.size() == 1 ? ",)" : ")");
}

std::string Summary(const TensorView& view) {
  return absl::StrCat(Info(view.dtype).name, " of shape ",
                      FormatDims(view.shape));
}

}  // namespace ndbridge::inline v1::internal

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
