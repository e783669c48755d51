// Small helpers over the CPython API. All need the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CPYTHON_OBJECTS_H_
#define NDBRIDGE_PYTHON_INTERNAL_CPYTHON_OBJECTS_H_

#include <Python.h>

#include <atomic>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/python/errors.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// The result of a CPython call that returns a new reference or null.
inline absl::StatusOr<PyRef> Checked(PyObject* result) {
  if (result == nullptr) return StatusFromPythonError();
  return PyRef::Steal(result);
}

// The result of a CPython call that returns a negative number on failure.
inline absl::Status CheckedCode(int code) {
  return code < 0 ? StatusFromPythonError() : absl::OkStatus();
}

// An interned string, made on first use and never freed.
class Name {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): for lists of names.
  constexpr Name(const char* text) : text_(text) {}

  // Borrowed. Null, with an exception set, if memory ran out.
  PyObject* get() {
    PyObject* object = object_.load(std::memory_order_acquire);
    if (object == nullptr) [[unlikely]] {
      object = PyUnicode_InternFromString(text_);
      object_.store(object, std::memory_order_release);
    }
    return object;
  }

  // Null if it has not been made yet.
  PyObject* peek() const { return object_.load(std::memory_order_relaxed); }

  const char* text() const { return text_; }

 private:
  const char* text_;
  std::atomic<PyObject*> object_ = nullptr;
};

inline absl::StatusOr<PyRef> Attribute(PyObject* object, const char* name) {
  return Checked(PyObject_GetAttrString(object, name));
}

// Imports `module` and returns one of its attributes.
absl::StatusOr<PyRef> ImportAttribute(const char* module, const char* name);

// Calls that attribute with `argument`, unless `argument` is an error.
absl::StatusOr<PyRef> CallImported(const char* module, const char* function,
                                   absl::StatusOr<PyRef> argument);

// An attribute of a module that is already imported, or null. No error is set.
PyRef LoadedAttribute(Name& module, const char* name);

// Whether `type` derives from a class of a module that is already imported.
bool IsLoadedSubtype(PyTypeObject* type, Name& module, const char* name);

// The item of the interpreter's dict, which every binary sees, borrowed. If
// there is none, it becomes the one that `make` returns, unless that is null.
absl::StatusOr<PyObject*> InterpreterItem(const char* name,
                                          absl::StatusOr<PyRef> (*make)());

// The class ndbridge.CopyRequiredError, of which a process has only one.
absl::StatusOr<PyRef> CopyRequiredErrorClass();

absl::StatusOr<PyRef> TupleOf(absl::Span<const int64_t> values);

// An attribute, or null if there is none.
absl::StatusOr<PyRef> OptionalAttribute(PyObject* object, Name& name);

// Runs `function` for Python: neither a Status nor a failed allocation gets
// out.
template <class Function>
PyObject* Enter(Function function) {
  return ReturnOrRaise(CatchNoMemory(function));
}

// The same for a function without a result. Returns 0 or -1.
template <class Function>
int EnterForCode(Function function) {
  const PyRef done = PyRef::Steal(Enter([&]() -> absl::StatusOr<PyRef> {
    if (absl::Status status = function(); !status.ok()) return status;
    return PyRef::NewRef(Py_None);
  }));
  return done ? 0 : -1;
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

// The UTF-8 of a str, borrowed from it.
absl::StatusOr<std::string_view> Utf8(PyObject* text);

// `str(object)`, for messages. Never fails.
std::string Str(PyObject* object);

inline const char* TypeName(PyObject* object) {
  return Py_TYPE(object)->tp_name;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CPYTHON_OBJECTS_H_
