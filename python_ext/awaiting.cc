// Tensor.__await__. ndbridge/_awaiting.py has the part that knows asyncio.

#include <Python.h>

#include <atomic>
#include <memory>

#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/release/owners.h"
#include "python_ext/arguments.h"
#include "python_ext/tensor_type.h"

namespace ndbridge::python_ext {
namespace {

// A runtime may notify under any lock, so the call of the Python function goes
// through the decref cache.
struct Wakeup {
  static void Run(internal::ReleaseNode* node) {
    const std::unique_ptr<Wakeup> self(reinterpret_cast<Wakeup*>(node));
    PyObject* result = self->notified ? PyObject_CallNoArgs(self->function)
                                      : Py_NewRef(Py_None);
    if (result == nullptr) PyErr_WriteUnraisable(self->function);
    Py_XDECREF(result);
    Py_DECREF(self->function);
  }

  internal::ReleaseNode node = {nullptr, Run};
  PyObject* function = nullptr;
  bool notified = false;
};

// Sends its Wakeup once: when it is notified, or else when it is dropped.
class WakeupSlot {
 public:
  explicit WakeupSlot(PyObject* function) : wakeup_(new Wakeup) {
    wakeup_.load()->function = Py_NewRef(function);
  }
  ~WakeupSlot() { Send(/*notified=*/false); }

  void Send(bool notified) {
    if (Wakeup* wakeup = wakeup_.exchange(nullptr)) {
      wakeup->notified = notified;
      internal::RunLater(&wakeup->node);
    }
  }

 private:
  std::atomic<Wakeup*> wakeup_;
};

PyObject* CallWhenTensorIsReady(PyObject* self, PyObject* function) {
  return Enter([&]() -> absl::StatusOr<PyRef> {
    const auto slot = std::make_shared<WakeupSlot>(function);
    const Tensor tensor = TensorOf(self);  // See CollectableKeeper.
    NDBRIDGE_RETURN_IF_ERROR(internal::WithoutGil([&] {
      return tensor.WhenReady([slot] { slot->Send(/*notified=*/true); });
    }));
    return PyRef::NewRef(Py_None);
  });
}

}  // namespace

PyObject* AwaitTensor(PyObject* self) {
  static PyMethodDef when_ready = {"when_ready", CallWhenTensorIsReady, METH_O,
                                   nullptr};
  return Enter([&]() -> absl::StatusOr<PyRef> {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef until_ready,
        internal::ImportAttribute("ndbridge._awaiting", "until_ready"));
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef subscribe,
        internal::Checked(internal::TensorAccess::Get(TensorOf(self))->ready !=
                                  nullptr
                              ? PyCFunction_New(&when_ready, self)
                              : Py_NewRef(Py_None)));
    return internal::Checked(PyObject_CallFunctionObjArgs(
        until_ready.get(), self, subscribe.get(), nullptr));
  });
}

}  // namespace ndbridge::python_ext
