// From runtime tensors to NumPy arrays. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_TO_NUMPY_H_
#define NDBRIDGE_PYTHON_TO_NUMPY_H_

#include <Python.h>

#include <new>
#include <type_traits>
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
  // Strings, resources, packed data and device memory need a copy.
  Copy copy = Copy::kIfNeeded;
  // Show a quantized type as a one-field record, which imports back as that
  // type, instead of as its storage integers.
  bool tagged = false;
};

// An array over the tensor's memory, with its strides and its read-only flag.
// The array's base holds `tensor` until the last view is gone; on failure it
// is dropped here. Waits for its ReadyEvent without the GIL.
//
// Fails with FailedPrecondition if a needed copy is forbidden, with
// InvalidArgument for a bad description, and with the event's and Python's
// errors.
absl::StatusOr<PyRef> ToNumpy(Tensor tensor, NumpyOptions options = {});

// The same for a class with TensorTraits. Passes on Describe's error.
template <internal::Describable T>
absl::StatusOr<PyRef> ToNumpy(T tensor, NumpyOptions options = {});

// An array over `spec.data`, never a copy. `release`, which may be empty, is
// called exactly once: with the last view, or here on failure. It runs under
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
                                  NumpyOptions options);
absl::StatusOr<PyRef> FinishArray(Releaser* releaser,
                                  const absl::StatusOr<TensorSpec>& spec,
                                  NumpyOptions options);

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
  if constexpr (internal::DestructorMayBlock<T>) {
    absl::StatusOr<Tensor> wrapped = Tensor::Wrap(std::move(tensor));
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
