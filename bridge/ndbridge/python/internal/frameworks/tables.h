// What columns and data frames need beyond Arrow's interface and `__array__`.
// Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TABLES_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TABLES_H_

#include <Python.h>

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/python/internal/numpy/arrays.h"

namespace ndbridge::inline v1::internal {

// Whether `require` names a float dtype. That is how a caller allows a null
// among numbers to become NaN.
inline bool AsksForFloats(const Require& require) {
  return Info(require.dtype.value_or(DType::kBool)).kind == DTypeKind::kFloat;
}

inline bool AsksForTimes(const Require& require) {
  return IsTime(require.dtype.value_or(DType::kBool));
}

inline bool AsksForRecords(const Require& require) {
  return Info(require.dtype.value_or(DType::kBool)).kind == DTypeKind::kRecord;
}

// The error for a null in `table`. `column` is null unless that is a frame.
absl::Status NullError(PyObject* table, int64_t row,
                       const char* column = nullptr);

// A tensor whose second axis is the columns of `frame`, each imported by its
// own rules, in the dtype that they all have in common. Where records are asked
// for, each field is instead the column of its name. `open` opens a column by
// its place among `names`.
using ColumnOpener =
    absl::FunctionRef<absl::StatusOr<Source>(int64_t, const Require&)>;
absl::StatusOr<Source> JoinColumns(PyObject* frame,
                                   absl::Span<const std::string> names,
                                   ColumnOpener open, const Require& require);

// The same for `items`, an iterable of pairs of a name and a column.
absl::StatusOr<Source> JoinColumns(PyObject* frame, PyObject* items,
                                   const Require& require);

// A frame, column, index or array of pandas that its `__array__` would turn
// into Python objects, or whose nulls it would turn into NaN. It also refuses a
// time zone in xarray. For any other object the tensor is null. For a frame, it
// sets `types` to a tuple of the columns' dtypes, which pandas is slow to give.
absl::StatusOr<Source> OpenPandasObject(PyObject* object,
                                        const Require& require, PyRef& types);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TABLES_H_
