#include "ndbridge/python/internal/numpy/flags.h"

#include <optional>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/numpy/api.h"

namespace ndbridge::inline v1::internal {

absl::StatusOr<std::optional<bool>> ParseFlag(PyObject* value,
                                              const char* name) {
  if (value == Py_None) return std::optional<bool>();
  if (!PyLong_Check(value) && !PyArray_IsScalar(value, Bool)) {
    return TypeError(name, " must be True or False, not ", TypeName(value));
  }
  const int truth = PyObject_IsTrue(value);
  if (truth < 0) return StatusFromPythonError();
  return std::optional(truth != 0);
}

absl::StatusOr<Copy> ParseCopy(PyObject* value) {
  if (value == Py_None) return Copy::kIfNeeded;
  NDBRIDGE_ASSIGN_OR_RETURN(const auto flag, ParseFlag(value, "copy"));
  return flag == true ? Copy::kAlways : Copy::kNever;
}

}  // namespace ndbridge::inline v1::internal
