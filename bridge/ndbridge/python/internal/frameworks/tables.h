// What columns and data frames need beyond Arrow's interface and `__array__`.
// Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TABLES_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TABLES_H_

#include <Python.h>

#include <cstdint>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/python/internal/numpy/arrays.h"

namespace ndbridge::inline v1::internal {

// Whether `require` names a float dtype. That is how a caller allows a null
// among numbers to become NaN.
inline bool AsksForFloats(const Require& require) {
  return Info(require.dtype.value_or(DType::kBool)).kind == DTypeKind::kFloat;
}

// The error for a null in `table`. `column` is null unless that is a frame.
absl::Status NullError(PyObject* table, int64_t row,
                       const char* column = nullptr);

// A tensor whose second axis is the columns of `frame`, each imported by its
// own rules, in the dtype that NumPy finds for them all. `items` is an iterable
// of at least one pair of a name and a column.
absl::StatusOr<Source> StackColumns(PyObject* frame, PyObject* items,
                                    const Require& require);

// A frame, column, index or array of pandas that its `__array__` would turn
// into Python objects, or whose nulls it would turn into NaN. For any other
// object the tensor is null. For a frame, it sets `types` to a tuple of the
// columns' dtypes, which pandas is slow to give.
absl::StatusOr<Source> OpenPandasObject(PyObject* object,
                                        const Require& require, PyRef& types);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TABLES_H_
