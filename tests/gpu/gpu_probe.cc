// Does from pytest what a GPU runtime does.

#include <Python.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>
#include <utility>

#include "ndbridge/ndbridge.h"

namespace {

using ndbridge::PyRef;
using ndbridge::Tensor;

// `count` floats at `address`, which `owner` keeps and `stream` is computing.
// As a capsule for the `consumer` stream, or if that is 0, an ndbridge.Tensor.
PyObject* Result(PyObject* /*module*/, PyObject* arguments) {
  PyObject* owner = nullptr;
  unsigned long long address = 0;
  int count = 0;
  unsigned long long stream = 0;
  unsigned long long consumer = 0;
  if (PyArg_ParseTuple(arguments, "OKiKK", &owner, &address, &count, &stream,
                       &consumer) == 0) {
    return nullptr;
  }
  ndbridge::TensorSpec spec(reinterpret_cast<float*>(address),
                            ndbridge::DType::kFloat32, {count});
  spec.device = {ndbridge::DeviceType::kCuda, 0};
  spec.ready = ndbridge::RecordCudaEvent(spec.device, {stream}).value();
  const Tensor tensor = Tensor::Wrap(PyRef::NewRef(owner), spec).value();
  return ndbridge::ReturnOrRaise(
      consumer == 0 ? ndbridge::ToPython(tensor)
                    : ndbridge::ToCapsule(tensor, {.stream = {consumer}}));
}

// Takes `object` onto `stream`, and gives it back in the framework of `like`.
PyObject* Relay(PyObject* /*module*/, PyObject* arguments) {
  PyObject* object = nullptr;
  PyObject* like = nullptr;
  unsigned long long stream = 0;
  if (PyArg_ParseTuple(arguments, "OKO", &object, &stream, &like) == 0) {
    return nullptr;
  }
  auto tensor = ndbridge::FromPython(object, {.stream = {stream}});
  if (!tensor.ok()) return ndbridge::Raise(tensor.status());
  return ndbridge::ReturnOrRaise(
      ndbridge::ToPythonLike(like, *std::move(tensor)));
}

// Calls `kernel`, if there is one, with the address.
bool Launch(PyObject* kernel, const ndbridge::TensorView& view) {
  return kernel == nullptr || PyRef::Steal(PyObject_CallFunction(
                                  kernel, "N", PyLong_FromVoidPtr(view.data)));
}

// Takes `object` onto `stream`, launches a kernel, and drops it. Stream 0 is
// the current one.
PyObject* Use(PyObject* /*module*/, PyObject* arguments) {
  PyObject* object = nullptr;
  PyObject* kernel = nullptr;
  unsigned long long handle = 0;
  if (PyArg_ParseTuple(arguments, "OK|O", &object, &handle, &kernel) == 0)
    return nullptr;
  const auto borrowed = ndbridge::Borrow(
      object, {.stream = handle != 0 ? ndbridge::Stream{handle}
                                     : ndbridge::Stream::Current()});
  if (!borrowed.ok()) return ndbridge::Raise(borrowed.status());
  return Launch(kernel, borrowed->view()) ? Py_NewRef(Py_None) : nullptr;
}

// Allocates four floats, launches a kernel, and answers in the framework of
// `like`.
PyObject* Compute(PyObject* /*module*/, PyObject* arguments) {
  PyObject* like = nullptr;
  PyObject* kernel = nullptr;
  unsigned long long handle = 0;
  if (PyArg_ParseTuple(arguments, "OKO", &like, &handle, &kernel) == 0)
    return nullptr;
  auto tensor =
      ndbridge::AllocateOn({ndbridge::DeviceType::kCuda, 0},
                           ndbridge::DType::kFloat32, {4}, {}, {handle});
  if (!tensor.ok()) return ndbridge::Raise(tensor.status());
  if (!Launch(kernel, tensor->view())) return nullptr;
  return ndbridge::ReturnOrRaise(
      ndbridge::ToPythonLike(like, *std::move(tensor)));
}

// Drops a GPU tensor that keeps `owner`, inside `depth` others.
PyObject* Drop(PyObject* /*module*/, PyObject* arguments) {
  PyObject* owner = nullptr;
  int depth = 0;
  if (PyArg_ParseTuple(arguments, "Oi", &owner, &depth) == 0) return nullptr;
  auto tensor = ndbridge::FromPython(owner);
  if (!tensor.ok()) return ndbridge::Raise(tensor.status());
  for (; depth > 0; --depth) {
    ndbridge::TensorSpec spec(tensor->view().data, ndbridge::DType::kUInt8,
                              {1});
    spec.device = tensor->view().device;
    spec.ready =
        ndbridge::RecordCudaEvent(spec.device, ndbridge::Stream::Current())
            .value();
    const Tensor outer = Tensor::Wrap(*std::move(tensor), spec).value();
    tensor = ndbridge::Conform(outer, {});
  }
  return Py_NewRef(Py_None);
}

PyObject* DrainCuda(PyObject* /*module*/, PyObject* /*unused*/) {
  PyThreadState* thread = PyEval_SaveThread();
  ndbridge::DrainCudaReleases();
  PyEval_RestoreThread(thread);
  return Py_NewRef(Py_None);
}

PyObject* DrainCache(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyLong_FromSize_t(ndbridge::DrainDecrefCache());
}

// A host function that holds its stream up. It needs nothing of Python's to
// end, so that no test can leave a GPU waiting. The words are whether it is
// open, the most milliseconds to wait, and whether those ran out.
void Hold(std::atomic<int32_t>* words) {
  const auto deadline = std::chrono::steady_clock::now() +
                        std::chrono::milliseconds(words[1].load());
  while (words[0] == 0 && words[2] == 0) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    words[2] = std::chrono::steady_clock::now() > deadline ? 1 : 0;
  }
}

PyObject* HoldAddress(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyLong_FromVoidPtr(reinterpret_cast<void*>(Hold));
}

PyMethodDef functions[] = {{"use", Use, METH_VARARGS},
                           {"result", Result, METH_VARARGS},
                           {"relay", Relay, METH_VARARGS},
                           {"compute", Compute, METH_VARARGS},
                           {"drop", Drop, METH_VARARGS},
                           {"drain_cuda", DrainCuda, METH_NOARGS},
                           {"drain_cache", DrainCache, METH_NOARGS},
                           {"hold_address", HoldAddress, METH_NOARGS},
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
