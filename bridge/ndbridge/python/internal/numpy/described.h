// Between NumPy's descriptors and the dtypes of records, times and fixed
// strings. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_NUMPY_DESCRIBED_H_
#define NDBRIDGE_PYTHON_INTERNAL_NUMPY_DESCRIBED_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/python/internal/numpy/dtypes.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// For a descriptor of a time, of `S` or `U`, or of `V` with or without fields.
absl::StatusOr<NumpyDType> ClassifyDescribed(PyObject* descriptor);

// The dtype of an exact array of times, or of records that were classified
// lately, if it is valid, aligned and native. Otherwise it is kBool.
DType PlainDescribedDType(PyObject* array);

// DescriptorOf, for these dtypes. That of a record must not reach the user.
absl::StatusOr<PyObject*> SharedDescriptorOf(DType dtype);

// A descriptor of a record that nothing else has, since the user may rename its
// fields.
absl::StatusOr<PyRef> NewRecordDescriptor(DType dtype);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_NUMPY_DESCRIBED_H_
