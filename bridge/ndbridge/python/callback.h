// Calling Python from a runtime's own threads, in an extension module.

#ifndef NDBRIDGE_PYTHON_CALLBACK_H_
#define NDBRIDGE_PYTHON_CALLBACK_H_

#include <Python.h>

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/core/python_error.h"  // IWYU pragma: export
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1 {

// A shared reference to a Python callable that takes and returns tensors. Any
// thread may copy, call or destroy a Callback, with or without the GIL, and
// before or after Python exits. A default-constructed or moved-from Callback is
// null, and calling it fails.
class Callback {
 public:
  // Adds a reference to `callable`. Needs the GIL. Fails with InvalidArgument
  // for an object that cannot be called, and as Initialize does.
  static absl::StatusOr<Callback> FromPython(PyObject* callable);

  Callback() = default;

  explicit operator bool() const { return callable_ != nullptr; }
  // The callable, as a reference borrowed from this Callback, or null.
  PyObject* get() const { return *this ? callable_->get() : nullptr; }

  // For the `tp_traverse` of an object that holds this Callback. It visits the
  // callable while no other copy of the Callback exists, and returns what
  // `visit` does, or 0. Needs the GIL. In `tp_clear`, assign a null Callback.
  int Traverse(visitproc visit, void* argument) const {
    return callable_.use_count() == 1 ? visit(get(), argument) : 0;
  }

  // Calls the callable with NumPy views of `arguments`. A tensor that has a
  // scale, or that the CPU cannot read, arrives as an `ndbridge.Tensor`
  // instead.
  //
  // `results` has one Require for each array that the callable returns. The
  // callable returns a single array as it is, and several as a tuple or a list.
  // If `results` is empty, the return value is ignored. Each result is imported
  // as by FromPython, except that an array of another dtype is an error instead
  // of being cast.
  //
  // A Python exception becomes a status that holds the exception, so that Raise
  // can raise the same object again. Fails with FailedPrecondition once Python
  // is exiting.
  absl::StatusOr<std::vector<Tensor>> Call(
      absl::Span<const Tensor> arguments, absl::Span<const Require> results,
      const CallOptions& options = {}) const;

 private:
  std::shared_ptr<const PyRef> callable_;
};

// Returns whether anything other than `tensor` itself may still refer to its
// memory: another copy of the Tensor (even one of your own), a view, or an
// array that Python kept. Ask before you reuse memory that you passed to a
// call. Drop the call's results and its error first, because they may refer to
// the memory too.
//
// If there are other references, InUse takes the GIL and collects recent
// garbage. Older garbage counts until Python collects it. May be called on any
// thread. Returns false for a null tensor.
[[nodiscard]] bool InUse(const Tensor& tensor);

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_PYTHON_CALLBACK_H_
