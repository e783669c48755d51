// Exporting tensors as NumPy arrays. Every function needs the GIL.

#ifndef NDBRIDGE_PYTHON_TO_NUMPY_H_
#define NDBRIDGE_PYTHON_TO_NUMPY_H_

#include <Python.h>

#include <new>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/core/tensor_spec.h"
#include "ndbridge/python/internal/release/releaser.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1 {

struct NumpyOptions {
  // NumPy can show strings, resources, packed data and GPU memory only as a
  // copy, so Copy::kNever refuses them. Such a copy is read-only, since writes
  // to it would not reach the tensor, unless you ask for it with Copy::kAlways.
  Copy copy = Copy::kIfNeeded;
  // By default a quantized type appears as the integers that store it. If this
  // is set, it appears as a record dtype with one field, which is imported as
  // the quantized type again.
  bool tagged = false;
  // By default strings appear as `bytes` objects. If this is set, they have
  // NumPy's StringDType, and one that is not UTF-8 is an InvalidArgument.
  bool text = false;
};

// Returns an array over the tensor's memory, with the same strides and
// read-only flag. The array's base object keeps `tensor` alive until the array
// and all its views are gone. On failure, `tensor` is dropped before ToNumpy
// returns. If the tensor has a ReadyEvent, ToNumpy waits for it without the
// GIL.
//
// An array has no scale. Of integers that have one it shows the stored values,
// as in TensorFlow, and floats that have one are refused.
//
// Fails with FailedPrecondition if a copy is needed but not allowed, and with
// InvalidArgument for a bad TensorSpec. Also returns the event's error, and any
// exception that Python raises.
absl::StatusOr<PyRef> ToNumpy(Tensor tensor, NumpyOptions options = {});

// Exports an object of a class with TensorTraits in the same way. Also fails
// with any error from Describe. An object that owns no memory, such as a span,
// gives a read-only copy.
template <internal::Describable T>
absl::StatusOr<PyRef> ToNumpy(T tensor, NumpyOptions options = {});

// Returns an array over the memory at `spec.data`, and never copies. `release`,
// which may be empty, is called exactly once: when the array and all its views
// are gone, or before this function returns if it fails. `release` runs under
// the GIL, so it must not wait for another thread. Fails as ToNumpy does.
absl::StatusOr<PyRef> ArrayFromMemory(const TensorSpec& spec,
                                      absl::AnyInvocable<void() &&> release);

// Implementation details follow.

namespace internal {

// Initializes, and allocates a releaser. Null after setting `error`.
Releaser* NewReleaser(size_t owner_bytes, void (*destroy)(Releaser*),
                      absl::Status& error);

// Consumes `releaser`, whose owner keeps `spec.data` valid.
absl::StatusOr<PyRef> FinishArray(Releaser* releaser, const TensorSpec& spec,
                                  const NumpyOptions& options);
absl::StatusOr<PyRef> FinishArray(Releaser* releaser,
                                  const absl::StatusOr<TensorSpec>& spec,
                                  const NumpyOptions& options);

// Drops `releaser` if Describe throws.
class ReleaserGuard {
 public:
  explicit ReleaserGuard(Releaser* releaser)
      : reference_(PyRef::Steal(&releaser->header)) {}
  Releaser* release() {
    return reinterpret_cast<Releaser*>(reference_.release());
  }

 private:
  PyRef reference_;
};

template <class Owner>
Releaser* MoveIntoReleaser(Owner& owner, absl::Status& error) {
  Releaser* releaser = NewReleaser(
      sizeof(Owner) + (alignof(Owner) > alignof(Releaser) ? alignof(Owner) : 0),
      [](Releaser* dying) { dying->owner<Owner>()->~Owner(); }, error);
  if (releaser != nullptr)
    new (releaser->owner<Owner>()) Owner(std::move(owner));
  return releaser;
}

}  // namespace internal

template <internal::Describable T>
absl::StatusOr<PyRef> ToNumpy(T tensor, NumpyOptions options) {
  if (internal::DestructorMayBlock<T> || internal::IsBorrower(tensor)) {
    absl::StatusOr<Tensor> wrapped = internal::CatchNoMemory([&] {
      return internal::WrapDescribed(
          tensor, [](size_t) { return size_t{0}; },
          options.copy != Copy::kNever);
    });
    if (!wrapped.ok()) return wrapped.status();
    return ToNumpy(*std::move(wrapped), options);
  } else {
    absl::Status error;
    internal::Releaser* releaser = internal::MoveIntoReleaser(tensor, error);
    if (releaser == nullptr) return error;
    internal::ReleaserGuard guard(releaser);
    return internal::CatchNoMemory([&] {
      const auto spec = TensorTraits<T>::Describe(*releaser->owner<T>());
      return internal::FinishArray(guard.release(), spec, options);
    });
  }
}

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_PYTHON_TO_NUMPY_H_
