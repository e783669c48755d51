// Taking each kind of Python object as it is, before any requirement applies.
// Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_SOURCES_H_
#define NDBRIDGE_PYTHON_INTERNAL_SOURCES_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/python/internal/owners.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

struct Source {
  LocalTensor held;
  SourceFacts facts = {};
};

// Any object. `require` only guides those that must be asked for a form.
absl::StatusOr<Source> OpenSource(PyObject* object, const Require& require);

// An ndarray, or an instance of a subclass.
absl::StatusOr<Source> OpenArray(PyObject* array);

// A list, a scalar, or whatever else NumPy turns into an array.
absl::StatusOr<Source> OpenThroughNumpy(PyObject* object,
                                        const Require& require);

// The object's `__array_namespace__`, or null.
absl::StatusOr<PyRef> ArrayNamespaceMethod(PyObject* object);

bool IsTensorFlowTensor(PyObject* object);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_SOURCES_H_
