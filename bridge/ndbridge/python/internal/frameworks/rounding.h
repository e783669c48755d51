// Noticing that integers were rounded on their way into an array of floats.
// NumPy and data frames do that to a mix of the two, and to integers beside a
// null. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ROUNDING_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ROUNDING_H_

#include <Python.h>

#include "absl/status/status.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// An error if an integer in the nested `values` has another value in `array`,
// which NumPy made of them, unless `require` asks for floats.
absl::Status CheckValuesAreExact(PyObject* values, PyObject* array,
                                 const Require& require);

// The same for the `array` that a column or a data frame made of itself. Its
// integers are out of reach, so this refuses any that are large enough to have
// been rounded. `types` is the dtypes of its columns, or null to ask it.
absl::Status CheckColumnsAreExact(PyObject* frame, PyRef types, PyObject* array,
                                  const Require& require);

// The same for the `stack` that NumPy made of `columns`, a list of the arrays
// of a frame.
absl::Status CheckStackIsExact(PyObject* frame, PyObject* columns,
                               PyObject* stack, const Require& require);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ROUNDING_H_
