// The native half of ndbridge.Operator, whose other half is the Python class in
// ndbridge/_operators/operator.py. Everything needs the GIL.

#ifndef PYTHON_EXT_OPERATORS_OPERATOR_TYPE_H_
#define PYTHON_EXT_OPERATORS_OPERATOR_TYPE_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/operators/internal/operator.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::python_ext {

// Adds _OperatorBase, and the functions of this folder, to `module`.
absl::Status AddOperators(PyObject* module);

// The operator that an ndbridge.Operator calls, or a TypeError.
absl::StatusOr<const internal::Operator*> OperatorIn(PyObject* object);

}  // namespace ndbridge::python_ext

#endif  // PYTHON_EXT_OPERATORS_OPERATOR_TYPE_H_
