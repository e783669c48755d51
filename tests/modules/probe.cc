// Does from pytest what a runtime does: holds tensors, and drops them on
// workers, under locks and at exit.

#include <Python.h>

#include <chrono>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "ndbridge/ndbridge.h"
#include "tests/platform/system.h"

namespace {

// Its destructor waits for a worker that needs the GIL.
struct BlockingTensor {
  BlockingTensor() = default;
  BlockingTensor(BlockingTensor&& other) noexcept
      : armed(std::exchange(other.armed, false)) {}
  ~BlockingTensor() {
    if (armed)
      std::thread([] { PyGILState_Release(PyGILState_Ensure()); }).join();
  }

  bool armed = true;
  float value = 1;
};

}  // namespace

template <>
struct ndbridge::TensorTraits<BlockingTensor> {
  static constexpr bool kDestructorMayBlock = true;
  static TensorSpec Describe(const BlockingTensor& t) {
    return {&t.value, DType::kFloat32, {}};
  }
};

namespace {

using ndbridge::Tensor;

// Leaked, because detached workers use it during exit.
struct Shelf {
  std::mutex mutex;
  std::deque<Tensor> tensors;

  std::deque<Tensor> TakeAll() {
    const std::lock_guard lock(mutex);
    return std::exchange(tensors, {});
  }
};
Shelf& shelf = *new Shelf;

std::vector<Tensor> static_tensors;  // Destroyed after Python is finalized.
std::vector<ndbridge::PyRef> static_references;
std::mutex runtime_mutex;

PyObject* Hold(PyObject* /*module*/, PyObject* object) {
  auto tensor = ndbridge::FromPython(object);
  if (!tensor.ok()) return ndbridge::Raise(tensor.status());
  const std::lock_guard lock(shelf.mutex);
  shelf.tensors.push_back(*std::move(tensor));
  Py_RETURN_NONE;
}

PyObject* HoldInStatic(PyObject* /*module*/, PyObject* object) {
  auto tensor = ndbridge::FromPython(object);
  if (!tensor.ok()) return ndbridge::Raise(tensor.status());
  static_tensors.push_back(*std::move(tensor));
  static_references.push_back(ndbridge::PyRef::NewRef(object));
  Py_RETURN_NONE;
}

// Keeps the GIL while it waits for the worker.
PyObject* DropOnWorker(PyObject* /*module*/, PyObject* /*unused*/) {
  std::thread([] { shelf.TakeAll(); }).join();
  Py_RETURN_NONE;
}

// A detached worker drops whatever is held, until the process ends.
PyObject* StartStorm(PyObject* /*module*/, PyObject* /*unused*/) {
  std::thread([] {
    for (;;) {
      std::deque<Tensor> tensors = shelf.TakeAll();
      do {
        if (!tensors.empty()) tensors.pop_front();
        std::this_thread::sleep_for(std::chrono::microseconds(20));
      } while (!tensors.empty());
    }
  }).detach();
  Py_RETURN_NONE;
}

PyObject* DropUnderLock(PyObject* /*module*/, PyObject* /*unused*/) {
  const std::lock_guard lock(runtime_mutex);
  shelf.TakeAll();
  Py_RETURN_NONE;
}

PyObject* TakeLock(PyObject* /*module*/, PyObject* /*unused*/) {
  const std::lock_guard lock(runtime_mutex);
  Py_RETURN_NONE;
}

PyObject* BlockingArray(PyObject* /*module*/, PyObject* /*unused*/) {
  return ndbridge::ReturnOrRaise(ndbridge::ToNumpy(BlockingTensor()));
}

PyObject* DropBlockingTensor(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyBool_FromLong(Tensor::Wrap(BlockingTensor()).ok());
}

PyObject* RoundTrip(PyObject* /*module*/, PyObject* object) {
  auto tensor = ndbridge::FromPython(
      object, {.order = ndbridge::Order::kC, .copy = ndbridge::Copy::kNever});
  if (!tensor.ok()) return ndbridge::Raise(tensor.status());
  return ndbridge::ReturnOrRaise(
      ndbridge::ToNumpy(*std::move(tensor), {.tagged = true}));
}

PyObject* Like(PyObject* /*module*/, PyObject* arguments) {
  PyObject* like = nullptr;
  PyObject* object = nullptr;
  if (PyArg_ParseTuple(arguments, "OO", &like, &object) == 0) return nullptr;
  auto value = ndbridge::ValueFromPython(object);
  if (!value.ok()) return ndbridge::Raise(value.status());
  return ndbridge::ReturnOrRaise(ndbridge::ValueToPython(*value, like));
}

// Ready once a Python callable returns; it needs the GIL to get there.
class CallbackEvent : public ndbridge::ReadyEvent {
 public:
  explicit CallbackEvent(PyObject* callback)
      : callback_(ndbridge::PyRef::NewRef(callback)) {}

  absl::Status Wait() const override {
    absl::Status status;
    std::thread([&] {
      const PyGILState_STATE gil = PyGILState_Ensure();
      if (!ndbridge::PyRef::Steal(PyObject_CallNoArgs(callback_.get()))) {
        status = ndbridge::StatusFromPythonError();
      }
      PyGILState_Release(gil);
    }).join();
    return status;
  }

 private:
  ndbridge::PyRef callback_;
};

// An ndbridge.Tensor over an array that `callback` will fill.
PyObject* Pending(PyObject* /*module*/, PyObject* arguments) {
  PyObject* array = nullptr;
  PyObject* callback = nullptr;
  if (PyArg_ParseTuple(arguments, "OO", &array, &callback) == 0) return nullptr;
  auto source = ndbridge::FromPython(array);
  if (!source.ok()) return ndbridge::Raise(source.status());
  const ndbridge::TensorView& view = source->view();
  ndbridge::TensorSpec spec(view.data, view.dtype, view.shape);
  spec.ready = std::make_shared<CallbackEvent>(callback);
  return ndbridge::ReturnOrRaise(
      ndbridge::ToPython(Tensor::Wrap(*std::move(source), spec).value()));
}

PyObject* BorrowAddress(PyObject* /*module*/, PyObject* object) {
  const auto borrowed = ndbridge::Borrow(object);
  return borrowed.ok() ? PyLong_FromVoidPtr(borrowed->view().data)
                       : ndbridge::Raise(borrowed.status());
}

PyObject* RoundTripValue(PyObject* /*module*/, PyObject* object) {
  const auto value = ndbridge::ValueFromPython(object);
  if (!value.ok()) return ndbridge::Raise(value.status());
  return ndbridge::ReturnOrRaise(ndbridge::ValueToPython(*value));
}

// Calls `function`, and drops its result in a destructor.
PyObject* CallAndDrop(PyObject* /*module*/, PyObject* function) {
  if (!ndbridge::PyRef::Steal(PyObject_CallNoArgs(function))) return nullptr;
  Py_RETURN_NONE;
}

PyObject* DecrefOnWorker(PyObject* /*module*/, PyObject* object) {
  std::thread(ndbridge::DelayedDecref, Py_NewRef(object)).join();
  Py_RETURN_NONE;
}

Tensor NewShared() {
  return Tensor::Allocate(ndbridge::DType::kInt8, {99999}, {.shared = true})
      .value();
}

PyObject* SharedTensor(PyObject* /*module*/, PyObject* /*unused*/) {
  return ndbridge::ReturnOrRaise(ndbridge::ToPython(NewShared()));
}

PyObject* SharedArray(PyObject* /*module*/, PyObject* /*unused*/) {
  return ndbridge::ReturnOrRaise(ndbridge::ToNumpy(NewShared()));
}

// Memory that Python learns of by other means than ndbridge's.
PyObject* SharedBuffer(PyObject* /*module*/, PyObject* /*unused*/) {
  if (const absl::Status status = ndbridge::Initialize(); !status.ok())
    return ndbridge::Raise(status);
  static const Tensor* const kept = new Tensor(NewShared());
  return PyMemoryView_FromMemory(static_cast<char*>(kept->view().data),
                                 kept->view().nbytes(), PyBUF_WRITE);
}

PyMethodDef functions[] = {
    {"shared_tensor", SharedTensor, METH_NOARGS},
    {"shared_array", SharedArray, METH_NOARGS},
    {"shared_buffer", SharedBuffer, METH_NOARGS},
    {"hold", Hold, METH_O},
    {"hold_in_static", HoldInStatic, METH_O},
    {"drop_on_worker", DropOnWorker, METH_NOARGS},
    {"start_storm", StartStorm, METH_NOARGS},
    {"drop_under_lock", DropUnderLock, METH_NOARGS},
    {"take_lock", TakeLock, METH_NOARGS},
    {"blocking_array", BlockingArray, METH_NOARGS},
    {"drop_blocking_tensor", DropBlockingTensor, METH_NOARGS},
    {"round_trip", RoundTrip, METH_O},
    {"like", Like, METH_VARARGS},
    {"borrow", BorrowAddress, METH_O},
    {"round_trip_value", RoundTripValue, METH_O},
    {"pending", Pending, METH_VARARGS},
    {"call_and_drop", CallAndDrop, METH_O},
    {"decref_on_worker", DecrefOnWorker, METH_O},
    {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, Py_STRINGIFY(PROBE_NAME),
                          nullptr, 0, functions};

}  // namespace

#define PROBE_INIT(name) PROBE_INIT_EXPANDED(name)
#define PROBE_INIT_EXPANDED(name) PyInit_##name

PyMODINIT_FUNC PROBE_INIT(PROBE_NAME)() {
  ndbridge::test::AroundFork([] { shelf.mutex.lock(); },
                             [] { shelf.mutex.unlock(); });
  PyObject* module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
  if (module != nullptr) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  return module;
}
