// A value that is kept for a Python object until that dies. There is one table
// for each type of value. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_KEPT_BESIDE_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_KEPT_BESIDE_H_

#include <Python.h>

#include <unordered_map>
#include <utility>

#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

template <class Value>
class KeptBeside {
 public:
  // `value` must hold no reference to `object`, or neither would ever die.
  // Keeps nothing if the object allows no weak reference.
  static void Keep(PyObject* object, Value value) {
    static PyMethodDef forget = {
        "forget",
        [](PyObject* address, PyObject* /*reference*/) {
          const PyRef alive = PyRef::NewRef(address);
          Take(static_cast<PyObject*>(PyLong_AsVoidPtr(address)));
          return Py_NewRef(Py_None);
        },
        METH_O, nullptr};
    if (PyType_SUPPORTS_WEAKREFS(Py_TYPE(object)) == 0) return;
    PyRef link = PyRef::Steal(PyLong_FromVoidPtr(object));
    if (link) link = PyRef::Steal(PyCFunction_New(&forget, link.get()));
    if (link) link = PyRef::Steal(PyWeakref_NewRef(object, link.get()));
    if (!link) {
      PyErr_Clear();
      return;
    }
    Entry entry = {std::move(link), std::move(value)};
    Table& table = GetTable();
    const MutexLock lock(table.mutex);
    std::swap(table.entries[object], entry);
  }

  // Removes and returns the value of `object`, or null.
  static Value Take(PyObject* object) {
    Table& table = GetTable();
    MutexLock lock(table.mutex);
    auto node = table.entries.extract(object);
    lock.unlock();
    return node ? std::move(node.mapped().value) : Value();
  }

  // A copy of the value of `object`, or null.
  static Value Find(PyObject* object) {
    Table& table = GetTable();
    const MutexLock lock(table.mutex);
    const auto found = table.entries.find(object);
    return found != table.entries.end() ? found->second.value : Value();
  }

 private:
  struct Entry {
    PyRef weak_reference;
    Value value;
  };
  // No Python code runs under the mutex: entries are destroyed after it.
  struct Table {
    Mutex mutex;
    std::unordered_map<PyObject*, Entry> entries ABSL_GUARDED_BY(mutex);
  };

  static Table& GetTable() {
    static auto* const table = new Table;
    return *table;
  }
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_KEPT_BESIDE_H_
