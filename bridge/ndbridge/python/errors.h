// Between absl::Status and Python exceptions. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_ERRORS_H_
#define NDBRIDGE_PYTHON_ERRORS_H_

#include <Python.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1 {

// Sets the Python exception for a failed `status`, and returns null. A status
// that came from a Python exception raises that same object. Otherwise:
//
//   a refused copy      ndbridge.CopyRequiredError
//   InvalidArgument     ValueError, or ndbridge's own TypeError or BufferError
//   OutOfRange          OverflowError
//   ResourceExhausted   MemoryError
//   anything else       RuntimeError
PyObject* Raise(const absl::Status& status);

// What a CPython function returns: the new reference, or null after Raise.
inline PyObject* ReturnOrRaise(absl::StatusOr<PyRef> result) {
  return result.ok() ? result->release() : Raise(result.status());
}

// Clears the current Python exception and returns it as a failed status, which
// keeps the exception alive and may be dropped on any thread.
absl::Status StatusFromPythonError();

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_PYTHON_ERRORS_H_
