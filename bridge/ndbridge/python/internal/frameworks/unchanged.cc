#include "ndbridge/python/internal/frameworks/unchanged.h"

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/exchange_types.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/internal/frameworks/torch/import.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/release/owners.h"
#include "ndbridge/python/internal/release/tensor_objects.h"

namespace ndbridge::inline v1::internal {
namespace {

// For tensors of the same memory. Another owner may do more than keep it valid,
// as that of Pin does.
bool HaveOneOwner(const Tensor& a, const Tensor& b) {
  TensorRep* first = RootOf(TensorAccess::Get(a));
  TensorRep* second = RootOf(TensorAccess::Get(b));
  return first == second || (first->kind == OwnerKind::kPython &&
                             first->release == second->release &&
                             first->destroy == second->destroy &&
                             KeeperOf(first) == KeeperOf(second));
}

bool ShowTheSame(const TensorView& a, const TensorView& b) {
  return a.data == b.data && a.dtype == b.dtype && a.writable == b.writable &&
         a.packed == b.packed && a.scaled == b.scaled && a.device == b.device &&
         a.shape == b.shape && a.byte_strides == b.byte_strides;
}

// A quick test, which nearly every tensor that is not from `object` fails.
bool StartsWhere(const Tensor& tensor, PyObject* object) {
  if (PyArray_Check(object))
    return PyArray_DATA(AsArray(object)) == tensor.view().data;
  if (RootOf(TensorAccess::Get(tensor))->kind != OwnerKind::kPython)
    return false;
  const ExchangeTable table = KnownExchangeTable(Py_TYPE(object));
  return table.torch != nullptr &&
         IsPlainTorchTensorAt(tensor.view().data, object, *table.api,
                              *table.torch);
}

}  // namespace

absl::StatusOr<bool> IsUnchanged(const Tensor& tensor, PyObject* object) {
  if (const Tensor* own = OwnTensorIn(object))
    return TensorAccess::Get(*own) == TensorAccess::Get(tensor);
  if (tensor.view().device != Device{} ||
      TensorAccess::Get(tensor)->ready != nullptr ||
      !StartsWhere(tensor, object)) [[likely]] {
    return false;
  }
  const absl::StatusOr<Source> now = OpenSource(object, {.copy = Copy::kNever});
  if (IsOrdinaryError(now.status())) return false;
  if (!now.ok()) return now.status();
  return IsAllThereIs(*now) &&
         ShowTheSame(tensor.view(), now->held.tensor.view()) &&
         HaveOneOwner(tensor, now->held.tensor);
}

}  // namespace ndbridge::inline v1::internal
