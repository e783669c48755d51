// String tensors, which always cross by a copy. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_STRINGS_H_
#define NDBRIDGE_PYTHON_INTERNAL_STRINGS_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// An object array of bytes.
absl::StatusOr<PyRef> StringsToNumpy(const Tensor& tensor);

// From an object, `S`, `U` or StringDType array. Text becomes UTF-8.
absl::StatusOr<Tensor> StringsFromNumpy(PyObject* array);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_STRINGS_H_
