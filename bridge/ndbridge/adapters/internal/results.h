// A bound function's result as a Python object, for any binding library: an
// array, or an ndbridge.Tensor for memory on a device. Everything needs the
// GIL.

#ifndef NDBRIDGE_ADAPTERS_INTERNAL_RESULTS_H_
#define NDBRIDGE_ADAPTERS_INTERNAL_RESULTS_H_

#include <Python.h>

#include <type_traits>
#include <utility>

#include "absl/status/statusor.h"
#include "ndbridge/adapters/typed_tensor.h"
#include "ndbridge/core/internal/blocks.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/exchange.h"
#include "ndbridge/python/py_ref.h"
#include "ndbridge/python/to_numpy.h"

namespace ndbridge::inline v1::internal {

inline absl::StatusOr<PyRef> ResultToPython(Tensor tensor) {
  if (!tensor) return PyRef::NewRef(Py_None);
  if (!tensor.view().device.host_readable()) return ToPython(std::move(tensor));
  return ToNumpy(std::move(tensor));
}

template <class T, class Lengths, Order kOrder>
absl::StatusOr<PyRef> ResultToPython(
    const TypedTensor<T, Lengths, kOrder>& typed) {
  const Tensor& tensor = typed.tensor();
  if (!std::is_const_v<T> || !tensor || !tensor.view().writable) {
    return ToNumpy(tensor);
  }
  TensorView view = tensor.view();
  view.writable = false;
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor read_only, Alias(tensor, view));
  return ToNumpy(std::move(read_only));
}

inline bool IsOnDevice(const TensorSpec& spec) {
  return !spec.device.host_readable();
}
inline bool IsOnDevice(const absl::StatusOr<TensorSpec>& spec) {
  return spec.ok() && IsOnDevice(*spec);
}

template <Describable T>
absl::StatusOr<PyRef> ResultToPython(T tensor) {
  if (!IsOnDevice(TensorTraits<T>::Describe(tensor))) [[likely]] {
    return ToNumpy(std::move(tensor));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor wrapped, Tensor::Wrap(std::move(tensor)));
  return ToPython(std::move(wrapped));
}

template <class T>
absl::StatusOr<PyRef> ResultToPython(absl::StatusOr<T> result) {
  if (!result.ok()) return result.status();
  return ResultToPython(*std::move(result));
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_ADAPTERS_INTERNAL_RESULTS_H_
