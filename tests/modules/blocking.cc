// Tensors whose destructors block, as a runtime's do that wait for a stream or
// a worker. Each function takes (microseconds, descriptor=-1, callback=None):
// the destructor sleeps, waits while a worker calls `callback`, and then writes
// one byte to the descriptor.

#include <Python.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "ndbridge/ndbridge.h"
#include "tests/platform/system.h"

namespace {

std::atomic<int64_t> destroyed = 0;
std::atomic<int64_t> destroyed_on_python_threads = 0;

struct Buffer {
  ~Buffer() {
    if (PyGILState_GetThisThreadState() != nullptr) {
      ++destroyed_on_python_threads;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(microseconds));
    if (callback) std::thread([this] { Call(); }).join();
    if (descriptor < 0 || ndbridge::test::WriteByte(descriptor)) ++destroyed;
  }

  void Call() {
    const PyGILState_STATE gil = PyGILState_Ensure();
    if (!ndbridge::PyRef::Steal(PyObject_CallNoArgs(callback.get()))) {
      PyErr_Print();
    }
    callback = ndbridge::PyRef();
    PyGILState_Release(gil);
  }

  int microseconds = 0;
  int descriptor = -1;
  ndbridge::PyRef callback;
  float value = 1;
};

struct BlockingTensor {
  std::unique_ptr<Buffer> buffer = std::make_unique<Buffer>();
};

}  // namespace

template <>
struct ndbridge::TensorTraits<BlockingTensor> {
  static constexpr bool kDestructorMayBlock = true;
  static TensorSpec Describe(const BlockingTensor& t) {
    return {&t.buffer->value, DType::kFloat32, {}};
  }
};

namespace {

using ndbridge::Tensor;

std::vector<Tensor> static_tensors;  // Destroyed after Python is finalized.

absl::StatusOr<Tensor> Make(PyObject* arguments) {
  if (absl::Status ready = ndbridge::Initialize(); !ready.ok()) return ready;
  BlockingTensor tensor;
  PyObject* callback = nullptr;
  if (PyArg_ParseTuple(arguments, "i|iO", &tensor.buffer->microseconds,
                       &tensor.buffer->descriptor, &callback) == 0) {
    return ndbridge::StatusFromPythonError();
  }
  tensor.buffer->callback = ndbridge::PyRef::NewRef(callback);
  return Tensor::Wrap(std::move(tensor));
}

PyObject* Drop(PyObject* /*module*/, PyObject* arguments) {
  const absl::Status status = Make(arguments).status();
  return status.ok() ? Py_NewRef(Py_None) : ndbridge::Raise(status);
}

PyObject* Array(PyObject* /*module*/, PyObject* arguments) {
  absl::StatusOr<Tensor> tensor = Make(arguments);
  if (!tensor.ok()) return ndbridge::Raise(tensor.status());
  return ndbridge::ReturnOrRaise(ndbridge::ToNumpy(*std::move(tensor)));
}

PyObject* HoldInStatic(PyObject* /*module*/, PyObject* arguments) {
  absl::StatusOr<Tensor> tensor = Make(arguments);
  if (!tensor.ok()) return ndbridge::Raise(tensor.status());
  static_tensors.push_back(*std::move(tensor));
  Py_RETURN_NONE;
}

template <std::atomic<int64_t>& kCount>
PyObject* Read(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyLong_FromLongLong(kCount);
}

PyMethodDef functions[] = {{"drop", Drop, METH_VARARGS},
                           {"array", Array, METH_VARARGS},
                           {"hold_in_static", HoldInStatic, METH_VARARGS},
                           {"destroyed", Read<destroyed>, METH_NOARGS},
                           {"destroyed_on_python_threads",
                            Read<destroyed_on_python_threads>, METH_NOARGS},
                           {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "blocking_probe", nullptr, 0,
                          functions};

}  // namespace

PyMODINIT_FUNC PyInit_blocking_probe() {
  PyObject* module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
  if (module != nullptr) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  return module;
}
