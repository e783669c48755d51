#include "ndbridge/core/internal/borrowing.h"

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/element_moves.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1::internal {
namespace {

// Appends the elements under `from` in C order, and returns the new end. The
// copy engine belongs to a later layer.
char* AppendElements(const TensorView& view, size_t axis, const char* from,
                     char* to) {
  const int64_t itemsize = Info(view.dtype).itemsize();
  if (axis + 1 >= view.rank()) {
    const bool scalar = view.rank() == 0;
    const int64_t count = scalar ? 1 : view.shape[axis];
    MoveElements(view.dtype, to, itemsize, from,
                 scalar ? 0 : view.byte_strides[axis], count);
    return to + count * itemsize;
  }
  for (int64_t i = 0; i < view.shape[axis]; ++i)
    to = AppendElements(view, axis + 1, from + i * view.byte_strides[axis], to);
  return to;
}

}  // namespace

bool Contains(const Tensor& tensor, const void* address) {
  const Extent extent = ExtentOf(tensor.view());
  return reinterpret_cast<uintptr_t>(address) - extent.begin <
         extent.end - extent.begin;
}

absl::StatusOr<Tensor> CopyOfBorrowed(Tensor tensor, bool may_copy) {
  return CatchNoMemory([&]() -> absl::StatusOr<Tensor> {
    const TensorRep& source = *TensorAccess::Get(tensor);
    const TensorView& view = source.view;
    if (view.size() == 0) return tensor;
    if (!may_copy || !view.device.host_readable() || source.ready != nullptr ||
        view.dtype == DType::kString) {
      return CopyRequiredError(
          CopyReason::kSequence,
          absl::StrCat(
              "the class does not own the memory of its ", Summary(view),
              ", and ",
              may_copy ? "the CPU cannot copy that now" : "a copy is forbidden",
              "; wrap the memory with its owner, or define OwnsMemory "
              "in the class's traits"));
    }
    const Order order =
        !view.packed && !IsPadded(view.dtype) && view.HasOrder(Order::kF)
            ? Order::kF
            : Order::kC;
    NDBRIDGE_ASSIGN_OR_RETURN(
        Tensor copy, Tensor::Allocate(view.dtype, view.shape,
                                      {.order = order, .packed = view.packed}));
    TensorRep& rep = *TensorAccess::Get(copy);
    if (view.packed || (view.HasOrder(order) && !IsPadded(view.dtype))) {
      std::memcpy(rep.view.data, view.data, view.nbytes());
    } else {
      AppendElements(view, 0, static_cast<const char*>(view.data),
                     static_cast<char*>(rep.view.data));
    }
    CountCopy(view.nbytes());
    rep.view.writable = false;
    rep.copy_reason = CopyReason::kSequence;
    rep.SetScale(source.quantization);
    return copy;
  });
}

absl::StatusOr<Tensor> ViewOfLender(Tensor tensor, const Tensor& lender) {
  const TensorRep& source = *TensorAccess::Get(tensor);
  // An event, or a GPU's streams, may need the tensor's own owner.
  if (source.ready != nullptr || source.view.device != Device{}) return tensor;
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor view, Alias(lender, source.view));
  TensorAccess::Get(view)->SetScale(source.quantization);
  return view;
}

absl::Status CheckAdopted(const Tensor& tensor, const void* pointers,
                          size_t size, bool keeps_scale) {
  return CatchNoMemory([&]() -> absl::Status {
    if (!keeps_scale) {
      NDBRIDGE_RETURN_IF_ERROR(CheckUnscaled(
          tensor.view(), "a class whose Describe gives no scale"));
    }
    if (size == 0 || !IsLastReference(TensorAccess::Get(tensor)))
      return absl::OkStatus();
    const Extent extent = ExtentOf(tensor.view());
    if (extent.begin == extent.end ||
        !HasAddress(pointers, size, extent.begin, extent.end - 1)) {
      return absl::OkStatus();
    }
    return TypeError(
        "the class points to the elements, but its Adopt dropped the only "
        "reference to them; keep the Tensor in the class, or import a Tensor "
        "and keep that beside the object");
  });
}

}  // namespace ndbridge::inline v1::internal
