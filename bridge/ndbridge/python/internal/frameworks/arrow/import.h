// Columns and frames that offer Arrow's C data interface. It needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_IMPORT_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_IMPORT_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/python/internal/numpy/arrays.h"

namespace ndbridge::inline v1::internal {

// A column of numbers, booleans or strings, or of fixed-size lists or tensors
// of those. For any other object the tensor is null, and the other protocols
// may be tried. A null is refused in a column of any type, and in a frame.
absl::StatusOr<Source> OpenArrowColumn(PyObject* object,
                                       const Require& require);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_IMPORT_H_
