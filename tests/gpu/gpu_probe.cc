// Does from pytest what a GPU runtime does.

#include <Python.h>

#include <cstdint>
#include <utility>

#include "ndbridge/ndbridge.h"

namespace {

using ndbridge::PyRef;
using ndbridge::Tensor;

// `count` floats at `address`, which `owner` keeps and `stream` is computing.
// As a capsule for the `consumer` stream, or if that is 0, an ndbridge.Tensor.
PyObject* Result(PyObject* /*module*/, PyObject* arguments) {
  PyObject* owner = nullptr;
  uintptr_t address = 0;
  int count = 0;
  ndbridge::Stream stream;
  ndbridge::Stream consumer;
  if (PyArg_ParseTuple(arguments, "Okikk", &owner, &address, &count,
                       &stream.handle, &consumer.handle) == 0) {
    return nullptr;
  }
  ndbridge::TensorSpec spec(reinterpret_cast<float*>(address),
                            ndbridge::DType::kFloat32, {count});
  spec.device = {ndbridge::DeviceType::kCuda, 0};
  spec.ready = ndbridge::RecordCudaEvent(spec.device, stream).value();
  const Tensor tensor = Tensor::Wrap(PyRef::NewRef(owner), spec).value();
  return ndbridge::ReturnOrRaise(
      consumer.handle == 0 ? ndbridge::ToPython(tensor)
                           : ndbridge::ToCapsule(tensor, {.stream = consumer}));
}

// Takes `object` onto `stream`, and gives it back in the framework of `like`.
PyObject* Relay(PyObject* /*module*/, PyObject* arguments) {
  PyObject* object = nullptr;
  PyObject* like = nullptr;
  ndbridge::Stream stream;
  if (PyArg_ParseTuple(arguments, "OkO", &object, &stream.handle, &like) == 0) {
    return nullptr;
  }
  auto tensor = ndbridge::FromPython(object, {.stream = stream});
  if (!tensor.ok()) return ndbridge::Raise(tensor.status());
  return ndbridge::ReturnOrRaise(
      ndbridge::ToPythonLike(like, *std::move(tensor)));
}

// Takes `object` onto `stream`, and drops it.
PyObject* Use(PyObject* /*module*/, PyObject* arguments) {
  PyObject* object = nullptr;
  ndbridge::Stream stream;
  if (PyArg_ParseTuple(arguments, "Ok", &object, &stream.handle) == 0) {
    return nullptr;
  }
  const auto borrowed = ndbridge::Borrow(object, {.stream = stream});
  if (!borrowed.ok()) return ndbridge::Raise(borrowed.status());
  Py_RETURN_NONE;
}

PyMethodDef functions[] = {{"use", Use, METH_VARARGS},
                           {"result", Result, METH_VARARGS},
                           {"relay", Relay, METH_VARARGS},
                           {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "gpu_probe", nullptr, 0,
                          functions};

}  // namespace

PyMODINIT_FUNC PyInit_gpu_probe() {
  PyObject* module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
  if (module != nullptr) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  return module;
}
