// Taking an ndarray as it is, before any requirement applies. Everything needs
// the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_NUMPY_ARRAYS_H_
#define NDBRIDGE_PYTHON_INTERNAL_NUMPY_ARRAYS_H_

#include <Python.h>

#include <optional>

#include "absl/status/statusor.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/python/internal/release/owners.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// What each way into the library yields.
struct Source {
  LocalTensor held = LocalTensor();
  SourceFacts facts = {};
};

// An ndarray, or an instance of a subclass. `require` only lets it refuse a
// forbidden copy of strings before making it.
absl::StatusOr<Source> OpenArray(PyObject* array, const Require& require);

// An error for an array with a mask or a unit, which NumPy would drop.
absl::Status RefuseMaskOrUnit(PyObject* object);

// NumPy's conversion of anything. Without a `dtype` it chooses one. kString
// stands for Python objects.
absl::StatusOr<PyRef> AnyToArray(PyObject* object, int flags = 0,
                                 std::optional<DType> dtype = {});

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_NUMPY_ARRAYS_H_
