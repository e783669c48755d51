// The least hand-written C API code that does each job.

#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <new>

#include "benchmarks/modules/common.h"

namespace {

struct Base {
  PyObject header;
  std::shared_ptr<float[]> buffer;
};

PyTypeObject base_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "bench_floor.Base",
    .tp_basicsize = sizeof(Base),
    .tp_dealloc =
        [](PyObject* self) {
          std::destroy_at(&reinterpret_cast<Base*>(self)->buffer);
          PyObject_Free(self);
        },
};

PyArray_Descr* float32 = nullptr;

PyObject* Export(PyObject* /*module*/, PyObject* /*unused*/) {
  Base* base = PyObject_New(Base, &base_type);
  if (base == nullptr) return nullptr;
  std::construct_at(&base->buffer, bench::kTensor.buffer);
  Py_INCREF(float32);
  PyObject* array = PyArray_NewFromDescr(
      &PyArray_Type, float32, 2, bench::kTensor.shape.data(), nullptr,
      base->buffer.get(), NPY_ARRAY_WRITEABLE, nullptr);
  if (array == nullptr) {
    Py_DECREF(base);
    return nullptr;
  }
  PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array), &base->header);
  return array;
}

struct Block {
  std::atomic<int> references;
  PyObject* owner;
  void* data;
  int type;
  int rank;
};

PyObject* Own(PyObject* /*module*/, PyObject* object) {
  if (!PyArray_Check(object)) return PyErr_Format(PyExc_TypeError, "no array");
  auto* array = reinterpret_cast<PyArrayObject*>(object);
  const int rank = PyArray_NDIM(array);
  void* memory = std::malloc(sizeof(Block) + 2 * sizeof(npy_intp) * rank);
  if (memory == nullptr) return PyErr_NoMemory();
  auto* block = new (memory) Block{1, Py_NewRef(object), PyArray_DATA(array),
                                   PyArray_TYPE(array), rank};
  auto* dims = reinterpret_cast<npy_intp*>(block + 1);
  for (int axis = 0; axis < rank; ++axis) {
    dims[2 * axis] = PyArray_DIM(array, axis);
    dims[2 * axis + 1] = PyArray_STRIDE(array, axis);
  }
  bench::Use(*block);
  if (block->references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    Py_DECREF(block->owner);
    std::free(block);
  }
  Py_RETURN_NONE;
}

PyObject* Borrow(PyObject* /*module*/, PyObject* object) {
  if (!PyArray_Check(object)) return PyErr_Format(PyExc_TypeError, "no array");
  bench::Use(PyArray_DATA(reinterpret_cast<PyArrayObject*>(object)));
  Py_RETURN_NONE;
}

PyMethodDef functions[] = {{"export", Export, METH_NOARGS, nullptr},
                           {"own", Own, METH_O, nullptr},
                           {"borrow", Borrow, METH_O, nullptr},
                           {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "bench_floor", nullptr, 0,
                          functions};

}  // namespace

PyMODINIT_FUNC PyInit_bench_floor() {
  if (PyArray_ImportNumPyAPI() < 0 || PyType_Ready(&base_type) < 0) {
    return nullptr;
  }
  float32 = PyArray_DescrFromType(NPY_FLOAT32);
  return PyModule_Create(&definition);
}
