// String tensors, which always cross by a copy. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_NUMPY_STRINGS_H_
#define NDBRIDGE_PYTHON_INTERNAL_NUMPY_STRINGS_H_

#include <Python.h>

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

inline bool IsText(PyObject* object) {
  return PyBytes_Check(object) || PyUnicode_Check(object);
}

// The error that `require` has for any string tensor, to give before the
// strings are copied. Otherwise OK.
absl::Status CheckStringsAllowed(const Require& require);

// The error for an item, of the named type, that is among strings.
absl::Status NotTextError(absl::Span<const int64_t> index,
                          const std::string& type);

// An object array of bytes, or if `text` is set, an array of StringDType.
absl::StatusOr<PyRef> StringsToNumpy(const Tensor& tensor, bool text);

// From the `items` of `shape`, in C order. It runs no Python code, so only a
// Python without a GIL needs them to be out of other threads' reach.
absl::StatusOr<Tensor> StringsFromObjects(absl::Span<PyObject* const> items,
                                          absl::Span<const int64_t> shape);

// From an object, `S`, `U` or StringDType array. Text becomes UTF-8.
absl::StatusOr<Tensor> StringsFromNumpy(PyObject* array,
                                        const Require& require);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_NUMPY_STRINGS_H_
