// The text of an exception, cut to a length that a status can carry and copy.
// Both functions need the GIL, and borrow the exception.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CPYTHON_EXCEPTION_TEXT_H_
#define NDBRIDGE_PYTHON_INTERNAL_CPYTHON_EXCEPTION_TEXT_H_

#include <Python.h>

#include <string>

#include "absl/status/statusor.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// As in "KeyError: 'x'". It may throw std::bad_alloc.
std::string ExceptionLine(PyObject* exception);

// What `traceback.format_exception` returns, or its error. If any message or
// note in that is too long, it has only the frames and the ExceptionLine.
absl::StatusOr<PyRef> FormatException(PyObject* exception);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CPYTHON_EXCEPTION_TEXT_H_
