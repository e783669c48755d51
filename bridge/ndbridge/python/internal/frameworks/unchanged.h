// Recognizing a tensor that is still what some Python object gave, so that the
// object itself can go back to Python. It needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_UNCHANGED_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_UNCHANGED_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1::internal {

// Whether importing `object` now would give the elements, layout, access and
// owner that `tensor` has. It is false unless the object is an ndarray, an
// ndbridge.Tensor, or a plain torch tensor on the CPU. Fails only if it is
// interrupted or memory runs out.
absl::StatusOr<bool> IsUnchanged(const Tensor& tensor, PyObject* object);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_UNCHANGED_H_
