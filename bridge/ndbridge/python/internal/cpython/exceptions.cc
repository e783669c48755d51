#include "ndbridge/python/internal/cpython/exceptions.h"

#include <cstdint>
#include <new>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr Py_ssize_t kLongestMessage = 1 << 24;  // In characters.

// `str` returns an exception's one string argument itself, without a copy.
bool HasLongText(PyObject* first) {
  static constinit Name name("__notes__");
  Py_ssize_t length = 0;
  const auto add = [&](PyObject* object) {
    if (length > kLongestMessage) return;
    if (const PyRef text = PyRef::Steal(PyObject_Str(object)))
      length += PyUnicode_GET_LENGTH(text.get());
    DropError();
  };
  for (const PyRef& each : RelatedExceptions(first)) {
    add(each.get());
    const PyRef notes = OptionalAttribute(each.get(), name).value_or(PyRef());
    if (!notes) continue;
    const bool many = PyList_Check(notes.get()) || PyTuple_Check(notes.get());
    const PyRef items = PyRef::Steal(many ? PySequence_Tuple(notes.get())
                                          : PyTuple_Pack(1, notes.get()));
    DropError();
    for (Py_ssize_t i = 0; items && i < PyTuple_GET_SIZE(items.get()); ++i)
      add(PyTuple_GET_ITEM(items.get(), i));
  }
  return length > kLongestMessage;
}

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
}

std::vector<PyRef> RelatedExceptions(PyObject* first) {
  std::vector<PyRef> found;
  std::unordered_set<PyObject*> seen;
  const auto add = [&](PyRef one) {
    if (one && PyExceptionInstance_Check(one.get()) &&
        seen.insert(one.get()).second)
      found.push_back(std::move(one));
  };
  add(PyRef::NewRef(first));
  for (size_t i = 0; i < found.size();
       ++i) {  // NOLINT(modernize-loop-convert): it grows.
    PyObject* each = found[i].get();
    add(PyRef::Steal(PyException_GetCause(each)));
    add(PyRef::Steal(PyException_GetContext(each)));
    if (!PyErr_GivenExceptionMatches(each, PyExc_BaseExceptionGroup)) continue;
    const PyRef all = Attribute(each, "exceptions").value_or(PyRef());
    if (!all || !PyTuple_Check(all.get())) continue;
    for (Py_ssize_t j = 0; j < PyTuple_GET_SIZE(all.get()); ++j)
      add(PyRef::NewRef(PyTuple_GET_ITEM(all.get(), j)));
  }
  return found;
}

std::string ExceptionLine(PyObject* exception) {
  PyRef text = PyRef::Steal(PyObject_Str(exception));
  const Py_ssize_t more =
      text ? PyUnicode_GET_LENGTH(text.get()) - kLongestMessage : 0;
  if (more > 0)
    text = PyRef::Steal(PyUnicode_Substring(text.get(), 0, kLongestMessage));
  if (!text) DropError();
  return absl::StrCat(
      TypeName(exception), ": ", text ? Str(text.get()) : "(unprintable)",
      more > 0 ? absl::StrCat("... (", more, " more characters)") : "");
}

absl::StatusOr<PyRef> FormatException(PyObject* exception) {
  if (!HasLongText(exception)) {
    return CallImported("traceback", "format_exception",
                        PyRef::NewRef(exception));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef frames, CallImported("traceback", "format_tb",
                                       Attribute(exception, "__traceback__")));
  const std::string line = ExceptionLine(exception);
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef pieces,
      Checked(Py_BuildValue(
          "[sNs]", "Traceback (most recent call last):\n",
          PyUnicode_FromStringAndSize(line.data(), std::ssize(line)),
          "\n(The rest of this error is too long to show.)\n")));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckedCode(PyList_SetSlice(pieces.get(), 1, 1, frames.get())));
  return pieces;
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
