// Nested values to and from Python, in one call. Both functions need the GIL.

#ifndef NDBRIDGE_PYTHON_VALUES_H_
#define NDBRIDGE_PYTHON_VALUES_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/value.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1 {

// Tuples, lists, dicts with str keys, None, bool, int, float and str keep their
// form. Every other object is a leaf, and goes through FromPython with
// `require`. Fails past kMaxNesting or kMaxValues, or with the first leaf's
// error after its path, as in "value[0]['x']: ...".
absl::StatusOr<Value> ValueFromPython(PyObject* object,
                                      const Require& require = {});

// The reverse. Each tensor goes through ToNumpy, or if `like` is given, through
// ToPythonLike. Fails in the same way, and for text that is not UTF-8.
absl::StatusOr<PyRef> ValueToPython(const Value& value,
                                    PyObject* like = nullptr);

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_PYTHON_VALUES_H_
