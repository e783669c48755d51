#include "ndbridge/python/values.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/python/exchange.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

// The limits, and the path, which is built only while an error unwinds.
class Walk {
 public:
  absl::Status Open(size_t items, int depth) {
    return CheckContainer(items, depth, values_);
  }

  absl::Status At(size_t index, const absl::Status& status) {
    path_ = absl::StrCat("[", index, "]", path_);
    return status;
  }
  absl::Status At(const std::string& key, const absl::Status& status) {
    path_ = absl::StrCat("['", key, "']", path_);
    return status;
  }

  template <class T>
  absl::StatusOr<T> Finish(absl::StatusOr<T> result) const {
    if (result.ok() || path_.empty()) return result;
    const std::string path = "value" + path_;
    AddNote(result.status(), "at " + path);
    return WithContext(result.status(), path);
  }

 private:
  size_t values_ = 0;
  std::string path_;
};

class Reader : public Walk {
 public:
  explicit Reader(const Require& require) : require_(require) {}

  absl::StatusOr<Value> Read(PyObject* object, int depth) {
    if (object == nullptr) return FromPython(object).status();
    if (object == Py_None) return Value();
    if (PyBool_Check(object)) return Value(object == Py_True);
    if (PyFloat_Check(object)) return Value(PyFloat_AS_DOUBLE(object));
    if (PyLong_Check(object)) {
      const int64_t number = PyLong_AsLongLong(object);
      if (PyErr_Occurred() != nullptr) return StatusFromPythonError();
      return Value(number);
    }
    if (PyUnicode_Check(object)) {
      NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view text, Utf8(object));
      return Value(std::string(text));
    }
    if (PyTuple_Check(object)) return ReadItems<Tuple>(object, depth);
    if (PyList_Check(object)) return ReadItems<List>(object, depth);
    if (PyDict_Check(object)) return ReadDict(object, depth);
    NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, ImportTensor(object, &require_));
    return Value(std::move(tensor));
  }

 private:
  // Containers are read from a snapshot: converting a leaf can change them.
  template <class Items>
  absl::StatusOr<Value> ReadItems(PyObject* object, int depth) {
    NDBRIDGE_RETURN_IF_ERROR(Open(Py_SIZE(object), depth));
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef snapshot,
                              Checked(PySequence_Tuple(object)));
    Items items(PyTuple_GET_SIZE(snapshot.get()));
    for (size_t i = 0; i < items.size(); ++i) {
      auto item = Read(PyTuple_GET_ITEM(snapshot.get(), i), depth + 1);
      if (!item.ok()) return At(i, item.status());
      items[i] = *std::move(item);
    }
    return Value(std::move(items));
  }

  absl::StatusOr<Value> ReadDict(PyObject* object, int depth) {
    NDBRIDGE_RETURN_IF_ERROR(Open(PyDict_Size(object), depth));
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef snapshot,
                              Checked(PyMapping_Items(object)));
    Dict entries(PyList_GET_SIZE(snapshot.get()));
    for (size_t i = 0; i < entries.size(); ++i) {
      PyObject* key = nullptr;
      PyObject* value = nullptr;
      NDBRIDGE_ASSIGN_OR_RETURN(const PyRef pair,
                                Checked(PySequence_GetItem(snapshot.get(), i)));
      if (PyArg_Parse(pair.get(), "(OO)", &key, &value) == 0) {
        return StatusFromPythonError();
      }
      if (!PyUnicode_Check(key)) {
        return TypeError("dict keys must be str, not ", TypeName(key));
      }
      NDBRIDGE_ASSIGN_OR_RETURN(entries[i].first, Utf8(key));
      auto item = Read(value, depth + 1);
      if (!item.ok()) return At(entries[i].first, item.status());
      entries[i].second = *std::move(item);
    }
    return Value(std::move(entries));
  }

  const Require& require_;
};

class Writer : public Walk {
 public:
  explicit Writer(PyObject* like) : like_(like) {}

  absl::StatusOr<PyRef> Write(const Value& value, int depth) {
    return std::visit([&](const auto& held) { return Make(held, depth); },
                      static_cast<const ValueVariant&>(value));
  }

 private:
  using Result = absl::StatusOr<PyRef>;

  static Result Make(std::monostate, int) { return PyRef::NewRef(Py_None); }
  static Result Make(bool flag, int) { return Checked(PyBool_FromLong(flag)); }
  static Result Make(int64_t n, int) { return Checked(PyLong_FromLongLong(n)); }
  static Result Make(double x, int) { return Checked(PyFloat_FromDouble(x)); }
  static Result Make(const std::string& text, int) {
    return Checked(PyUnicode_FromStringAndSize(text.data(), text.size()));
  }
  Result Make(const Tensor& tensor, int) {
    return like_ == nullptr ? ToArrayOrTensor(tensor)
                            : ToPythonLike(like_, tensor);
  }

  Result Make(const List& items, int depth) { return MakeList(items, depth); }
  Result Make(const Tuple& items, int depth) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef list, MakeList(items, depth));
    return Checked(PyList_AsTuple(list.get()));
  }

  Result MakeList(const std::vector<Value>& items, int depth) {
    NDBRIDGE_RETURN_IF_ERROR(Open(items.size(), depth));
    NDBRIDGE_ASSIGN_OR_RETURN(PyRef list, Checked(PyList_New(0)));
    for (size_t i = 0; i < items.size(); ++i) {
      const Result item = Write(items[i], depth + 1);
      if (!item.ok()) return At(i, item.status());
      NDBRIDGE_RETURN_IF_ERROR(
          CheckedCode(PyList_Append(list.get(), item->get())));
    }
    return list;
  }

  Result Make(const Dict& entries, int depth) {
    NDBRIDGE_RETURN_IF_ERROR(Open(entries.size(), depth));
    NDBRIDGE_ASSIGN_OR_RETURN(PyRef dict, Checked(PyDict_New()));
    for (const auto& [name, value] : entries) {
      NDBRIDGE_ASSIGN_OR_RETURN(const PyRef key, Make(name, depth));
      const Result item = Write(value, depth + 1);
      if (!item.ok()) return At(name, item.status());
      const Py_ssize_t size = PyDict_Size(dict.get());
      NDBRIDGE_RETURN_IF_ERROR(
          CheckedCode(PyDict_SetItem(dict.get(), key.get(), item->get())));
      if (PyDict_Size(dict.get()) == size) {
        return At(name, ValueError("the key appears twice"));
      }
    }
    return dict;
  }

  PyObject* like_;
};

}  // namespace
}  // namespace internal

absl::StatusOr<Value> ValueFromPython(PyObject* object,
                                      const Require& require) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Value> {
    internal::Reader reader(require);
    return reader.Finish(reader.Read(object, 0));
  });
}

absl::StatusOr<PyRef> ValueToPython(const Value& value, PyObject* like) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<PyRef> {
    internal::Writer writer(like);
    return writer.Finish(writer.Write(value, 0));
  });
}

}  // namespace ndbridge::inline v1
