// ndbridge.DType. Everything needs the GIL.

#ifndef PYTHON_EXT_DTYPE_TYPE_H_
#define PYTHON_EXT_DTYPE_TYPE_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/core/dtype.h"

namespace ndbridge::python_ext {

// Adds DType, dtype and dtypes to `module`.
absl::Status AddDTypes(PyObject* module);

// A new reference. Only for a record, a time or a fixed string can it be null,
// with an exception set.
PyObject* DTypeObject(DType dtype);

// From a name, a DType, or anything that np.dtype takes.
absl::StatusOr<DType> ParseDType(PyObject* value);

}  // namespace ndbridge::python_ext

#endif  // PYTHON_EXT_DTYPE_TYPE_H_
