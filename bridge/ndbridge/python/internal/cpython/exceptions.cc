#include "ndbridge/python/internal/cpython/exceptions.h"

#include <Python.h>

#include <cstdint>
#include <new>
#include <string>

namespace ndbridge::inline v1::internal {
namespace {

struct PostponedInterrupt {
  absl::Status status;
  uint64_t thread;
};

// Python calls this on its main thread, where alone handlers run.
int RaisePostponed(void* argument) {
  const auto* interrupt = static_cast<PostponedInterrupt*>(argument);
  const bool same_thread = interrupt->thread == PyThread_get_thread_ident();
  Raise(interrupt->status);
  delete interrupt;
  if (same_thread) return -1;
  PyErr_WriteUnraisable(nullptr);
  return 0;
}

}  // namespace

bool IsOrdinaryError(const absl::Status& status) {
  return !status.ok() && !absl::IsResourceExhausted(status) &&
         !IsInterrupt(status);
}

void AddNote(const absl::Status& status, const std::string& note) {
  PyObject* exception = KeptException(status);
  if (exception != nullptr && !PyRef::Steal(PyObject_CallMethod(
                                  exception, "add_note", "s", note.c_str()))) {
    DropError();
  }
}

void DropError() {
  const bool interrupted = PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0;
  PyErr_Clear();
  if (interrupted) PyErr_SetInterrupt();
}

PyRef TakeException() {
#if PY_VERSION_HEX >= 0x030C0000
  return PyRef::Steal(PyErr_GetRaisedException());
#else
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  if (type == nullptr) return {};
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_DECREF(type);
  Py_XDECREF(traceback);
  return PyRef::Steal(value);
#endif
}

void PassOnInterrupt(const absl::Status& status) {
  if (status.ok() || absl::IsResourceExhausted(status)) return;
  if (IsInterrupt(status)) {
    auto* interrupt = new (std::nothrow)
        PostponedInterrupt{status, PyThread_get_thread_ident()};
    if (interrupt != nullptr &&
        Py_AddPendingCall(RaisePostponed, interrupt) == 0) {
      return;
    }
    delete interrupt;
  }
  Raise(status);
  PyErr_WriteUnraisable(nullptr);
}

}  // namespace ndbridge::inline v1::internal
