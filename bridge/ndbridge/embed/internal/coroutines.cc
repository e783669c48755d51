// Running `async def` for a host. coroutines.py has the event loop.

#include "ndbridge/embed/internal/coroutines.h"

#include <Python.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <utility>

#include "ndbridge/core/call_options.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/embed/internal/objects.h"
#include "ndbridge/embed/internal/python_function.h"
#include "ndbridge/python/internal/calls/call.h"
#include "ndbridge/python/internal/calls/embedded.h"
#include "ndbridge/python/internal/calls/watch.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/worker/internal/tasks.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr char kCoroutinesSource[] = {
#include "coroutines_py.inc"
    0};
constinit EmbeddedFile coroutines_py(kCoroutinesSource);

// A task that is cancelled may take this long for a step, to clean up.
constexpr std::chrono::milliseconds kCancelledStepGrace{250};

constinit thread_local bool in_task_step = false;
constinit std::atomic<uint64_t> number_in_step = 0;

template <class T>
T& HeldIn(PyObject* capsule) {
  return *static_cast<T*>(PyCapsule_GetPointer(capsule, nullptr));
}

template <class T>
absl::StatusOr<PyRef> CapsuleHolding(T held) {
  auto owned = std::make_unique<T>(std::move(held));
  absl::StatusOr<PyRef> capsule = Checked(PyCapsule_New(
      owned.get(), nullptr, [](PyObject* self) { delete &HeldIn<T>(self); }));
  if (capsule.ok()) owned.release();  // NOLINT(bugprone-unused-return-value)
  return capsule;
}

TaskMarks& MarksIn(PyObject* capsule) {
  return *HeldIn<std::shared_ptr<TaskMarks>>(capsule);
}

// step(function, argument) calls that. Once the task has been cancelled, a step
// that keeps the loop from its other tasks is interrupted.
PyObject* RunStep(PyObject* capsule, PyObject* arguments) {
  TaskMarks& marks = MarksIn(capsule);
  const CallOptions options = {.cancellation = &marks.cancellation};
  Watch watch(options);
  if (EnterForCode([&] { return watch.Start(kCancelledStepGrace); }) < 0)
    return nullptr;
  PyObject* result = nullptr;
  in_task_step = true;
  number_in_step = marks.number;
  ParkIfEnded([&] {
    result = PyObject_CallOneArg(PyTuple_GET_ITEM(arguments, 0),
                                 PyTuple_GET_ITEM(arguments, 1));
  });
  number_in_step = 0;
  in_task_step = false;
  return result;
}

PyObject* CancelSteps(PyObject* capsule, PyObject* /*unused*/) {
  MarksIn(capsule).cancellation.Cancel();
  Py_RETURN_NONE;
}

PyObject* StepsAreCancelled(PyObject* capsule, PyObject* /*unused*/) {
  return PyBool_FromLong(MarksIn(capsule).cancellation.cancelled());
}

// report(result, error) passes a task's end to a StartedCoroutine::Done.
PyObject* ReportTaskEnd(PyObject* capsule, PyObject* arguments) {
  PyObject* error = PyTuple_GET_ITEM(arguments, 1);
  HeldIn<StartedCoroutine::Done>(capsule)(
      CatchNoMemory([&]() -> absl::StatusOr<Value> {
        if (error != Py_None)
          PyErr_SetObject(PyExceptionInstance_Class(error), error);
        absl::StatusOr<Value> result =
            error != Py_None ? StatusFromPythonError()
                             : FunctionResult(PyTuple_GET_ITEM(arguments, 0));
        NDBRIDGE_RETURN_IF_ERROR(FinishCall(result.status(), Frames::kDrop));
        return result;
      }));
  Py_RETURN_NONE;
}

PyObject* ReachedLimit(PyObject* /*self*/, PyObject* /*unused*/) {
  return Enter([]() -> absl::StatusOr<PyRef> {
    return Checked(PyBool_FromLong(!CheckWatches().ok()));
  });
}

// The `Controls` of coroutines.py, for one task.
absl::StatusOr<PyRef> NewTaskControls(
    std::shared_ptr<TaskMarks> marks = std::make_shared<TaskMarks>()) {
  static PyMethodDef step = {"step", RunStep, METH_VARARGS, nullptr};
  static PyMethodDef cancel = {"cancel", CancelSteps, METH_NOARGS, nullptr};
  static PyMethodDef cancelled = {"cancelled", StepsAreCancelled, METH_NOARGS,
                                  nullptr};
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef capsule,
                            CapsuleHolding(std::move(marks)));
  return Checked(Py_BuildValue("NNN", PyCFunction_New(&step, capsule.get()),
                               PyCFunction_New(&cancel, capsule.get()),
                               PyCFunction_New(&cancelled, capsule.get())));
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

absl::StatusOr<StartedCoroutine> StartedCoroutine::Start(PyObject* coroutine,
                                                         uint64_t number,
                                                         Done done) {
  static PyMethodDef report = {"report", ReportTaskEnd, METH_VARARGS, nullptr};
  StartedCoroutine task;
  task.marks_ = std::make_shared<TaskMarks>();
  task.marks_->number = number;
  task.future_ = std::make_shared<PyRef>();
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef controls, NewTaskControls(task.marks_));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef capsule,
                            CapsuleHolding(std::move(done)));
  NDBRIDGE_ASSIGN_OR_RETURN(
      *task.future_,
      coroutines_py.Call("schedule", "OOON", coroutine, controls.get(), Py_None,
                         PyCFunction_New(&report, capsule.get())));
  return task;
}

void StartedCoroutine::Cancel() const {
  marks_->cancellation.Cancel();
  const auto cancel = [marks = marks_, future = future_] {
    const InPython scope(GateEntry::kService);
    marks->python_is_told = true;
    if (!scope.status().ok()) return;
    CatchNoMemory([&] {
      return CallMethod(future->get(), "cancel", nullptr).status();
    }).IgnoreError();
  };
  if (!Post(Lane::kCancellations, cancel).ok()) cancel();
}

bool IsInTaskStep() { return in_task_step; }

uint64_t NumberInStep() { return number_in_step; }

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
