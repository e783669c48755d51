// ndbridge.Tensor, both ways. The package's own binary has the class at hand.
// Any other binary, of whatever version, goes through the package's C table.
// Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_PACKAGE_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_PACKAGE_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/internal/numpy/arrays.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// Whether `type` is ndbridge.Tensor.
bool IsPackageTensor(const PyTypeObject* type);

// For an object of that type. `require` names the stream for a GPU's tensor.
absl::StatusOr<Source> OpenPackageTensor(PyObject* object,
                                         const Require& require);

// ToPython, for a tensor that is not null.
absl::StatusOr<PyRef> GiveToPackage(Tensor tensor);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_PACKAGE_H_
