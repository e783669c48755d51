// What a producer exported for an overload that was not called. It may be
// unable to export twice, so the tensor waits here for the next attempt, until
// it is used or the producer dies. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_KEPT_EXPORTS_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_KEPT_EXPORTS_H_

#include <Python.h>

#include <mutex>
#include <unordered_map>
#include <utility>

#include "ndbridge/core/tensor.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

class KeptExports {
 public:
  // `tensor` must hold no reference to `producer`, or neither would ever die.
  // Keeps nothing if the producer allows no weak reference.
  static void Keep(PyObject* producer, Tensor tensor) {
    static PyMethodDef forget = {
        "forget",
        [](PyObject* address, PyObject* /*reference*/) {
          const PyRef alive = PyRef::NewRef(address);
          Take(static_cast<PyObject*>(PyLong_AsVoidPtr(address)));
          return Py_NewRef(Py_None);
        },
        METH_O, nullptr};
    if (PyType_SUPPORTS_WEAKREFS(Py_TYPE(producer)) == 0) return;
    PyRef link = PyRef::Steal(PyLong_FromVoidPtr(producer));
    if (link) link = PyRef::Steal(PyCFunction_New(&forget, link.get()));
    if (link) link = PyRef::Steal(PyWeakref_NewRef(producer, link.get()));
    if (!link) {
      PyErr_Clear();
      return;
    }
    Entry entry = {std::move(link), std::move(tensor)};
    Table& table = GetTable();
    const std::lock_guard lock(table.mutex);
    std::swap(table.entries[producer], entry);
  }

  // Removes and returns the tensor of `producer`, or null.
  static Tensor Take(PyObject* producer) {
    Table& table = GetTable();
    std::unique_lock lock(table.mutex);
    auto node = table.entries.extract(producer);
    lock.unlock();
    return node ? std::move(node.mapped().tensor) : Tensor();
  }

 private:
  struct Entry {
    PyRef weak_reference;
    Tensor tensor;
  };
  // No Python code runs under the mutex: entries are destroyed after it.
  struct Table {
    std::mutex mutex;
    std::unordered_map<PyObject*, Entry> entries;
  };

  static Table& GetTable() {
    static auto* const table = new Table;
    return *table;
  }
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_KEPT_EXPORTS_H_
