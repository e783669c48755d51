// Taking each kind of Python object as it is, before any requirement applies.
// Everything needs the GIL. `require` only guides a source that must be asked
// for a form, or that can refuse a forbidden copy before making it.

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
  LocalTensor held = LocalTensor();
  SourceFacts facts = {};
};

// Any object.
absl::StatusOr<Source> OpenSource(PyObject* object, const Require& require);

// An ndarray, or an instance of a subclass.
absl::StatusOr<Source> OpenArray(PyObject* array, const Require& require);

// A scalar, or a sequence that NumPy would read item by item.
bool IsPlainSequence(PyObject* object);
absl::StatusOr<Source> OpenValues(PyObject* values, const Require& require);

// Those, or whatever else NumPy turns into an array.
absl::StatusOr<Source> OpenThroughNumpy(PyObject* object,
                                        const Require& require);

// An error for an array with a mask, which NumPy would drop.
absl::Status RefuseMask(PyObject* array);

// NumPy's conversion of anything. `descriptor` is borrowed, and may be null.
absl::StatusOr<PyRef> AnyToArray(PyObject* object, PyObject* descriptor,
                                 int flags = 0);

// The object's `__array_namespace__`, or null.
absl::StatusOr<PyRef> ArrayNamespaceMethod(PyObject* object);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_SOURCES_H_
