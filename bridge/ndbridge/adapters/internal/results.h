// A bound function's result as a Python object, for any binding library: an
// array, or an ndbridge.Tensor for memory on a device. Everything needs the
// GIL.

#ifndef NDBRIDGE_ADAPTERS_INTERNAL_RESULTS_H_
#define NDBRIDGE_ADAPTERS_INTERNAL_RESULTS_H_

#include <Python.h>

#include <atomic>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/status/statusor.h"
#include "ndbridge/adapters/internal/arguments.h"
#include "ndbridge/adapters/typed_tensor.h"
#include "ndbridge/core/internal/blocks.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/exchange.h"
#include "ndbridge/python/py_ref.h"
#include "ndbridge/python/to_numpy.h"

namespace ndbridge::inline v1 {
namespace internal {

// A user's object, or a reference to one, whose memory `parent` keeps valid.
template <class T>
struct Anchored {
  PyRef parent;
  std::optional<T> held = {};
  const T* referent = nullptr;  // Used if nothing is held.
  bool read_only = false;
};

}  // namespace internal

template <class T>
struct TensorTraits<internal::Anchored<T>> {
  static constexpr bool kDestructorMayBlock = internal::DestructorMayBlock<T>;

  static absl::StatusOr<TensorSpec> Describe(const internal::Anchored<T>& a) {
    absl::StatusOr<TensorSpec> spec =
        TensorTraits<T>::Describe(a.held.has_value() ? *a.held : *a.referent);
    if (spec.ok() && a.read_only) spec->writable = false;
    return spec;
  }
};

namespace internal {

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

// Whether the memory is on a device, where no ndarray can show it.
inline bool NeedsPackageTensor(const TensorSpec& spec) {
  return !spec.device.host_readable();
}
inline bool NeedsPackageTensor(const absl::StatusOr<TensorSpec>& spec) {
  return spec.ok() && NeedsPackageTensor(*spec);
}

template <Describable T>
absl::StatusOr<PyRef> ResultToPython(T tensor) {
  if (!NeedsPackageTensor(TensorTraits<T>::Describe(tensor))) [[likely]] {
    return ToNumpy(std::move(tensor));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor wrapped, Tensor::Wrap(std::move(tensor)));
  return ToPython(std::move(wrapped));
}

// A copy of `value` if that has the same memory, as a handle's copy does. It
// keeps the memory valid even after the parent has replaced `value`. Only
// trying can tell a handle from a matrix, so a class that failed once is not
// asked again.
template <class T>
std::optional<T> SharingCopy(const T& value) {
  std::optional<T> copy;
  static constinit std::atomic<bool> copies_elements = false;
  if constexpr (std::is_copy_constructible_v<T>) {
    if (copies_elements) return copy;
    copy.emplace(value);
    const absl::StatusOr<TensorSpec> ours = TensorTraits<T>::Describe(*copy);
    const absl::StatusOr<TensorSpec> theirs = TensorTraits<T>::Describe(value);
    if (!ours.ok() || !theirs.ok() || ours->data == theirs->data) return copy;
    copies_elements = true;
    std::optional<GilReleased> released;
    if constexpr (DestructorMayBlock<T>) released.emplace();
    copy.reset();
  }
  return copy;
}

// A result under a library's return value policy. `by_reference` says that the
// policy asks for a view, and `parent`, which may be null, is kept alive by it.
template <class U>
absl::StatusOr<PyRef> CastResult(U&& value, bool by_reference,
                                 PyObject* parent) {
  using T = std::remove_cvref_t<U>;
  if constexpr (!std::is_same_v<T, typename WithoutStatus<T>::Type>) {
    if (!value.ok()) return value.status();
    return CastResult(*std::forward<U>(value), by_reference, parent);
  } else if constexpr (!UsersClass<T>) {
    return ResultToPython(std::forward<U>(value));
  } else if constexpr (!std::is_lvalue_reference_v<U>) {
    if (parent == nullptr) return ResultToPython(std::forward<U>(value));
    return ResultToPython(
        Anchored<T>{PyRef::NewRef(parent), std::forward<U>(value)});
  } else {
    if (by_reference) {
      Anchored<T> view = {PyRef::NewRef(parent), SharingCopy<T>(value),
                          std::addressof(value)};
      view.read_only =
          std::is_const_v<std::remove_reference_t<U>> && !view.held.has_value();
      return ResultToPython(std::move(view));
    }
    if constexpr (std::is_copy_constructible_v<T>) {
      return ResultToPython(value);
    } else {
      return TypeError(
          "a tensor class that cannot be copied must be returned "
          "by value, or with the policy reference_internal");
    }
  }
}

}  // namespace internal
}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_ADAPTERS_INTERNAL_RESULTS_H_
