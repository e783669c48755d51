// Arguments that are True, False or None, as NumPy's are. All need the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_NUMPY_FLAGS_H_
#define NDBRIDGE_PYTHON_INTERNAL_NUMPY_FLAGS_H_

#include <Python.h>

#include <optional>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"

namespace ndbridge::inline v1::internal {

// None gives an empty result, and Copy::kIfNeeded.
absl::StatusOr<std::optional<bool>> ParseFlag(PyObject* value,
                                              const char* name);
absl::StatusOr<Copy> ParseCopy(PyObject* value);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_NUMPY_FLAGS_H_
