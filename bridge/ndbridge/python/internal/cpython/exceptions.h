// Python's exceptions as statuses, and the reverse. Everything needs the GIL,
// unless it says otherwise.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CPYTHON_EXCEPTIONS_H_
#define NDBRIDGE_PYTHON_INTERNAL_CPYTHON_EXCEPTIONS_H_

#include <Python.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/errors.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// StatusFromPythonError, out of line, so that Checked stays small.
NDBRIDGE_NOINLINE inline absl::StatusOr<PyRef> FailedResult() {
  return StatusFromPythonError();
}

// The result of a CPython call that returns a new reference or null.
NDBRIDGE_INLINE absl::StatusOr<PyRef> Checked(PyObject* result) {
  if (result == nullptr) [[unlikely]]
    return FailedResult();
  return PyRef::Steal(result);
}

// The result of a CPython call that returns a negative number on failure.
inline absl::Status CheckedCode(int code) {
  return code < 0 ? StatusFromPythonError() : absl::OkStatus();
}

// Runs `function` for Python: neither a Status nor a failed allocation gets
// out.
template <class Function>
PyObject* Enter(Function function) {
  return ReturnOrRaise(CatchNoMemory(function));
}

// The same for a function without a result. Returns 0 or -1.
template <class Function>
int EnterForCode(Function function) {
  const absl::Status status = CatchNoMemory(function);
  if (!status.ok()) Raise(status);
  return status.ok() ? 0 : -1;
}

// Whether another way may be tried after `status`: it is no interrupt, exit or
// lack of memory.
bool IsOrdinaryError(const absl::Status& status);

// The Python exception that `status` came from, borrowed from it, or null.
PyObject* KeptException(const absl::Status& status);

// Whether that is no Exception, as KeyboardInterrupt is not. Any thread.
bool IsInterrupt(const absl::Status& status);

// Adds `note` to that exception, if there is one.
void AddNote(const absl::Status& status, const std::string& note);

// Sets the current exception, if there is one, aside while it lives. Put a call
// that may give up the GIL in ParkIfEnded, so that this is never unwound.
class PendingErrorSaved {
 public:
  PendingErrorSaved() { PyErr_Fetch(&type_, &value_, &traceback_); }
  PendingErrorSaved(const PendingErrorSaved&) = delete;
  ~PendingErrorSaved() { PyErr_Restore(type_, value_, traceback_); }

 private:
  PyObject* type_ = nullptr;
  PyObject* value_ = nullptr;
  PyObject* traceback_ = nullptr;
};

// Clears the current exception, if there is one, for a caller that cannot fail.
// If it came from Ctrl-C, Python will raise it again.
void DropError();

// Clears the current exception and returns it with its traceback, or null.
PyRef TakeException();

// `first` with its causes, contexts and members, and theirs, each once.
std::vector<PyRef> RelatedExceptions(PyObject* first);

// As in "KeyError: 'x'", cut to a length that a status can carry. It may throw
// std::bad_alloc.
std::string ExceptionLine(PyObject* exception);

// What `traceback.format_exception` returns, or its error. If any message or
// note in that is too long, it has only the frames and the ExceptionLine.
absl::StatusOr<PyRef> FormatException(PyObject* exception);

// The class ndbridge.CopyRequiredError, of which a process has only one.
absl::StatusOr<PyRef> CopyRequiredErrorClass();

// For the status of a step that the caller can do without. Python runs signal
// handlers inside any code, so its exception may be a handler's, such as
// KeyboardInterrupt. One that is no Exception is raised again in the main
// thread's next Python code, as the handler would have. Any other is reported
// as unraisable, unless memory ran out.
void PassOnInterrupt(const absl::Status& status);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CPYTHON_EXCEPTIONS_H_
