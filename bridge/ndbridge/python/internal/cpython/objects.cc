#include "ndbridge/python/internal/cpython/objects.h"

#include <string>
#include <string_view>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/cpython/private_api.h"

namespace ndbridge::inline v1::internal {

absl::StatusOr<PyRef> Attribute(const absl::StatusOr<PyRef>& object,
                                const char* name) {
  return object.ok() ? Attribute(object->get(), name) : object.status();
}

PyObject* Publish(std::atomic<PyObject*>& slot, PyRef object) {
  PyObject* existing = nullptr;
  return slot.compare_exchange_strong(existing, object.get()) ? object.release()
                                                              : existing;
}

absl::StatusOr<PyRef> ImportAttribute(const char* module, const char* name) {
  return Attribute(Checked(PyImport_ImportModule(module)), name);
}

absl::StatusOr<PyRef> CallImported(const char* module, const char* function,
                                   absl::StatusOr<PyRef> argument) {
  if (!argument.ok()) return argument.status();
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef callable,
                            ImportAttribute(module, function));
  return Checked(PyObject_CallOneArg(callable.get(), argument->get()));
}

PyRef LoadedAttribute(Name& module, const char* name) {
  // Only dicts are read, so no Python code runs that could be interrupted.
  const auto item = [](PyObject* dict, PyObject* key) {
    PyObject* found = nullptr;
#if PY_VERSION_HEX >= 0x030D0000
    if (dict != nullptr && key != nullptr) PyDict_GetItemRef(dict, key, &found);
#else
    if (dict != nullptr && key != nullptr)
      found = Py_XNewRef(PyDict_GetItemWithError(dict, key));
#endif
    if (found == nullptr) DropError();
    return PyRef::Steal(found);
  };
  const PyRef loaded = item(PyImport_GetModuleDict(), module.get());
  if (!loaded) return {};
  const PyRef key = PyRef::Steal(PyUnicode_FromString(name));
  const PyRef members = PyRef::Steal(
      key ? PyObject_GenericGetDict(loaded.get(), nullptr) : nullptr);
  return item(members.get(), key.get());
}

bool IsLoadedSubtype(PyTypeObject* type, Name& module, const char* name) {
  const PyRef base = LoadedAttribute(module, name);
  return base && PyType_Check(base.get()) &&
         PyType_IsSubtype(type, reinterpret_cast<PyTypeObject*>(base.get())) !=
             0;
}

absl::StatusOr<PyRef> OptionalAttribute(PyObject* object, Name& name) {
  PyObject* key = name.get();
  PyObject* value = nullptr;
  if (key == nullptr || GetOptionalAttr(object, key, &value) < 0)
    return StatusFromPythonError();
  return PyRef::Steal(value);
}

absl::StatusOr<bool> IsTruthy(const absl::StatusOr<PyRef>& answer) {
  if (!answer.ok()) return answer.status();
  const int truth = PyObject_IsTrue(answer->get());
  if (truth < 0) return StatusFromPythonError();
  return truth != 0;
}

absl::StatusOr<std::string_view> Utf8(PyObject* text) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text, &size);
  if (data == nullptr) return StatusFromPythonError();
  return std::string_view(data, size);
}

std::string Str(PyObject* object) {
  const PyRef text = PyRef::Steal(PyObject_Str(object));
  const PyRef bytes = PyRef::Steal(
      text ? PyUnicode_AsEncodedString(text.get(), "utf-8", "backslashreplace")
           : nullptr);
  if (!bytes) {
    DropError();
    return "(unprintable)";
  }
  return {PyBytes_AS_STRING(bytes.get()),
          static_cast<size_t>(PyBytes_GET_SIZE(bytes.get()))};
}

absl::StatusOr<PyObject*> InterpreterItem(const char* name,
                                          absl::StatusOr<PyRef> (*make)()) {
  PyObject* dict = PyInterpreterState_GetDict(PyInterpreterState_Get());
  if (dict == nullptr) return MemoryError("the interpreter has no dict");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef key,
                            Checked(PyUnicode_FromString(name)));
  if (PyObject* found = PyDict_GetItem(dict, key.get())) return found;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef made, make());
  if (!made) return nullptr;
  // Another thread may have come first.
  PyObject* item = PyDict_SetDefault(dict, key.get(), made.get());
  if (item == nullptr) return StatusFromPythonError();
  return item;
}

absl::StatusOr<PyRef> TupleOf(absl::Span<const int64_t> values) {
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef tuple,
                            Checked(PyTuple_New(std::ssize(values))));
  for (Py_ssize_t i = 0; i < std::ssize(values); ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(PyRef number,
                              Checked(PyLong_FromLongLong(values[i])));
    PyTuple_SET_ITEM(tuple.get(), i, number.release());
  }
  return tuple;
}

}  // namespace ndbridge::inline v1::internal
