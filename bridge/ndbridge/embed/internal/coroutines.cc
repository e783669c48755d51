// Running `async def` for a host. coroutines.py has the event loop.

#include <Python.h>

#include <chrono>

#include "ndbridge/core/call_options.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/embed/internal/objects.h"
#include "ndbridge/python/internal/calls/embedded.h"
#include "ndbridge/python/internal/calls/watch.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr char kCoroutinesSource[] = {
#include "coroutines_py.inc"
    0};
constinit EmbeddedFile coroutines_py(kCoroutinesSource);

// A task that is cancelled may take this long for a step, to clean up.
constexpr std::chrono::milliseconds kCancelledStepGrace{250};

Cancellation* CancellationIn(PyObject* capsule) {
  return static_cast<Cancellation*>(PyCapsule_GetPointer(capsule, nullptr));
}

// step(function, argument) calls that. Once the task has been cancelled, a step
// that keeps the loop from its other tasks is interrupted.
PyObject* RunStep(PyObject* capsule, PyObject* arguments) {
  const CallOptions options = {.cancellation = CancellationIn(capsule)};
  Watch watch(options);
  if (EnterForCode([&] { return watch.Start(kCancelledStepGrace); }) < 0)
    return nullptr;
  PyObject* result = nullptr;
  ParkIfEnded([&] {
    result = PyObject_CallOneArg(PyTuple_GET_ITEM(arguments, 0),
                                 PyTuple_GET_ITEM(arguments, 1));
  });
  return result;
}

PyObject* CancelSteps(PyObject* capsule, PyObject* /*unused*/) {
  CancellationIn(capsule)->Cancel();
  Py_RETURN_NONE;
}

PyObject* ReachedLimit(PyObject* /*self*/, PyObject* /*unused*/) {
  return Enter([]() -> absl::StatusOr<PyRef> {
    return Checked(PyBool_FromLong(!CheckWatches().ok()));
  });
}

// The `Controls` of coroutines.py, for one task.
absl::StatusOr<PyRef> NewTaskControls() {
  static PyMethodDef step = {"step", RunStep, METH_VARARGS, nullptr};
  static PyMethodDef cancel = {"cancel", CancelSteps, METH_NOARGS, nullptr};
  auto* flag = new Cancellation;
  const absl::StatusOr<PyRef> capsule = Checked(PyCapsule_New(
      flag, nullptr, [](PyObject* self) { delete CancellationIn(self); }));
  if (!capsule.ok()) {
    delete flag;
    return capsule.status();
  }
  return Checked(Py_BuildValue("NN", PyCFunction_New(&step, capsule->get()),
                               PyCFunction_New(&cancel, capsule->get())));
}

absl::StatusOr<PyRef> WaitIn(const char* function, PyObject* object) {
  static PyMethodDef reached = {"reached_limit", ReachedLimit, METH_NOARGS,
                                nullptr};
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef controls, NewTaskControls());
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef reached_limit,
      Checked(IsWatched() ? PyCFunction_New(&reached, nullptr)
                          : Py_NewRef(Py_None)));
  absl::StatusOr<PyRef> result = coroutines_py.Call(
      function, "OOO", object, controls.get(), reached_limit.get());
  NDBRIDGE_RETURN_IF_ERROR(CheckWatches());
  return result;
}

}  // namespace

absl::StatusOr<PyRef> ScheduleAwaitable(PyObject* awaitable) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef controls, NewTaskControls());
  return coroutines_py.Call("schedule", "OO", awaitable, controls.get());
}

absl::StatusOr<PyRef> AwaitResult(PyObject* awaitable) {
  return WaitIn("wait", awaitable);
}

absl::StatusOr<PyRef> AwaitNextItem(PyObject* iterator) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef items,
                            WaitIn("wait_for_next", iterator));
  return PyRef::NewRef(PyTuple_GET_SIZE(items.get()) != 0
                           ? PyTuple_GET_ITEM(items.get(), 0)
                           : nullptr);
}

}  // namespace ndbridge::inline v1::internal
