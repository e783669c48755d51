// Reading Python's objects and modules. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CPYTHON_OBJECTS_H_
#define NDBRIDGE_PYTHON_INTERNAL_CPYTHON_OBJECTS_H_

#include <Python.h>

#include <atomic>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/python/internal/cpython/exceptions.h"  // IWYU pragma: export
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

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

// The same, unless `object` is an error.
absl::StatusOr<PyRef> Attribute(const absl::StatusOr<PyRef>& object,
                                const char* name);

// The arguments are those of PyObject_CallMethod.
template <class... Arguments>
absl::StatusOr<PyRef> CallMethod(PyObject* object, const char* name,
                                 const char* format = nullptr,
                                 Arguments... arguments) {
  return Checked(PyObject_CallMethod(object, name, format, arguments...));
}

// Keeps `object` in `slot` for ever, unless another thread came first. Returns
// what the slot then has.
PyObject* Publish(std::atomic<PyObject*>& slot, PyRef object);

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

absl::StatusOr<PyRef> TupleOf(absl::Span<const int64_t> values);

// An attribute, or null if there is none.
absl::StatusOr<PyRef> OptionalAttribute(PyObject* object, Name& name);

// `bool(answer)`, unless `answer` is an error.
absl::StatusOr<bool> IsTruthy(const absl::StatusOr<PyRef>& answer);

// The UTF-8 of a str, borrowed from it.
absl::StatusOr<std::string_view> Utf8(PyObject* text);

// `str(object)`, for messages. Never fails.
std::string Str(PyObject* object);

inline const char* TypeName(PyObject* object) {
  return Py_TYPE(object)->tp_name;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CPYTHON_OBJECTS_H_
