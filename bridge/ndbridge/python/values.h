// Nested values to and from Python, in one call. Both functions need the GIL.

#ifndef NDBRIDGE_PYTHON_VALUES_H_
#define NDBRIDGE_PYTHON_VALUES_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/value.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1 {

// Converts `object` and everything in it. Tuples, lists, dicts with str keys,
// None, bool, int, float and str become the matching alternative of Value.
// Every other object is imported as a Tensor, by FromPython with `require`.
//
// Fails if the object exceeds kMaxNesting or kMaxValues, or with the error of
// the first item that cannot be imported. That error starts with the item's
// path, as in "value[0]['x']: ...".
absl::StatusOr<Value> ValueFromPython(PyObject* object,
                                      const Require& require = {});

// Converts `value` to Python objects. A tensor becomes an ndarray or, if it has
// a scale or the CPU cannot read it, an `ndbridge.Tensor`. If `like` is given,
// each tensor is exported by ToPythonLike instead. Has the same limits and
// reports errors in the same way as ValueFromPython. Also fails for text that
// is not UTF-8.
absl::StatusOr<PyRef> ValueToPython(const Value& value,
                                    PyObject* like = nullptr);

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_PYTHON_VALUES_H_
