// An operator's arguments and its signature as Python's objects, and back.
// Everything needs the GIL.

#ifndef PYTHON_EXT_OPERATORS_VALUES_H_
#define PYTHON_EXT_OPERATORS_VALUES_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/c_api.h"
#include "ndbridge/operators/internal/operator.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/py_ref.h"
#include "python_ext/arguments.h"

namespace ndbridge::python_ext {

// A value that has passed CheckScalar.
absl::StatusOr<ndb_scalar> ParseScalar(const internal::ScalarParameter& scalar,
                                       PyObject* value);

// The same for a dict that has every scalar of `op`.
absl::Status ParseScalars(const internal::Operator& op, PyObject* dict,
                          ndb_scalar* values);

// A dict of the scalars by name. `names` has those of all the inputs.
absl::StatusOr<PyRef> ScalarsAsDict(const internal::Operator& op,
                                    absl::Span<internal::Name> names,
                                    const ndb_scalar* values);

// These are `_check_constant`, `_describe` and `_plan` in _core.pyi.
absl::StatusOr<PyRef> CheckConstant(const Call& call);
absl::StatusOr<PyRef> Describe(const internal::Operator& op);
absl::StatusOr<PyRef> Plan(const internal::Operator& op, PyObject* framework,
                           PyObject* inputs, PyObject* scalars);

}  // namespace ndbridge::python_ext

#endif  // PYTHON_EXT_OPERATORS_VALUES_H_
