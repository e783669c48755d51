#include "ndbridge/python/internal/calls/interruption.h"

#include <Python.h>

#include <atomic>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/python/internal/calls/embedded.h"
#include "ndbridge/python/internal/calls/watch.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/cpython/private_api.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr char kSafePointsSource[] = {
#include "safe_points_py.inc"
    0};
constinit EmbeddedFile safe_points_py(kSafePointsSource);

#ifdef Py_GIL_DISABLED
constexpr bool kReadsOtherStacks = false;
#else
constexpr bool kReadsOtherStacks = true;
#endif

// These are never freed. AimAt sets the second before anything reads it.
constinit std::atomic<PyObject*> interrupted_class = nullptr;
constinit PyObject* interrupter = nullptr;

absl::StatusOr<PyObject*> InterruptedClass() {
  if (interrupted_class != nullptr) return interrupted_class.load();
  // As for KeyboardInterrupt, `except Exception` must not catch it.
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef made, Checked(PyErr_NewExceptionWithDoc(
                      "ndbridge.Interrupted",
                      "This call has passed its deadline, or was cancelled.",
                      PyExc_BaseException, nullptr)));
  return Publish(interrupted_class, std::move(made));
}

// A `Stack` of safe_points.py, or null with an exception set. It keeps no
// frame, because that would keep a call's arguments alive after it has
// returned.
PyRef StackOf(const WatchedCall& call) {
  PyRef stack = PyRef::Steal(PyList_New(0));
  PyFrameObject* frame = PyThreadState_GetFrame(call.thread);
  while (stack && frame != nullptr && frame != call.base) {
    const PyRef entry = PyRef::Steal(
        Py_BuildValue("NiN", PyFrame_GetCode(frame), PyFrame_GetLasti(frame),
                      PyFrame_GetGlobals(frame)));
    if (!entry || PyList_Append(stack.get(), entry.get()) < 0) stack = {};
    PyFrameObject* caller = PyFrame_GetBack(frame);
    Py_DECREF(std::exchange(frame, caller));
  }
  Py_XDECREF(frame);
  if (stack) PyList_Reverse(stack.get());
  return stack;
}

PyObject* OwnStack(PyObject* /*self*/, PyObject* if_due) {
  WatchedCall* call = OwnLateCall();
  if (call == nullptr ||
      (if_due == Py_True && !call->should_look.exchange(false))) {
    Py_RETURN_NONE;
  }
  return StackOf(*call).release();
}

#if PY_VERSION_HEX < 0x030C0000
// Reports the instructions of armed code. `armed` is the Interrupter's dict.
int Trace(PyObject* armed, PyFrameObject* frame, int event,
          PyObject* /*unused*/) {
  auto* self = reinterpret_cast<PyObject*>(frame);
  const PyRef code =
      PyRef::Steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  const PyRef key = PyRef::Steal(PyLong_FromVoidPtr(code.get()));
  if (!key) return -1;
  if (PyDict_GetItem(armed, key.get()) == nullptr) return 0;
  if (event != PyTrace_OPCODE)
    return PyObject_SetAttrString(self, "f_trace_opcodes", Py_True);
  const PyRef result = PyRef::Steal(PyObject_CallMethod(
      interrupter, "reached", "Oi", code.get(), PyFrame_GetLasti(frame)));
  return result ? 0 : -1;
}

void StartTracing(WatchedCall& call) {
  // A loop that jumps to itself begins no line, so Trace would never hear of
  // it.
  if (auto* frame =
          reinterpret_cast<PyObject*>(PyThreadState_GetFrame(call.thread))) {
    if (PyObject_SetAttrString(frame, "f_trace_opcodes", Py_True) < 0)
      PyErr_Clear();
    Py_DECREF(frame);
  }
  if (HasTracer(call.thread, Trace)) return;
  PyRef armed = PyRef::Steal(PyObject_GetAttrString(interrupter, "armed"));
  if (!armed) return PyErr_Clear();
  call.traced = true;
  call.own_tracer = Trace;
  call.own_tracer_argument = armed.release();
  SwapTracer(call.thread, call.own_tracer, call.own_tracer_argument);
}
#else
void StartTracing(WatchedCall& /*call*/) {}
#endif

absl::Status MakeInterrupter() {
  if (interrupter != nullptr) return absl::OkStatus();
  static PyMethodDef own_stack = {"own_stack", OwnStack, METH_O, nullptr};
  NDBRIDGE_ASSIGN_OR_RETURN(PyObject * error, InterruptedClass());
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef function,
                            Checked(PyCFunction_New(&own_stack, nullptr)));
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef made,
      safe_points_py.Call("Interrupter", "OO", error, function.get()));
  interrupter = made.release();
  return absl::OkStatus();
}

}  // namespace

void WatchedCall::EndTracing() {
  // Without the GIL, CPython is ending this thread.
  if (!HoldsGil()) return;
  const PyRef argument = PyRef::Steal(own_tracer_argument);
  const PendingErrorSaved saved;
  PyEval_SetTrace(own_tracer, argument.get());
}

absl::Status AimAt(
    absl::FunctionRef<void(absl::FunctionRef<void(WatchedCall&)>)> each_late) {
  NDBRIDGE_RETURN_IF_ERROR(MakeInterrupter());
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef stacks, Checked(PyList_New(0)));
  bool ask_threads = false;
  // On Python 3.11 an allocation may collect, which could give up the GIL.
  const bool collects = kReadsOtherStacks && PyGC_Disable() != 0;
  each_late([&](WatchedCall& call) {
    if (NDBRIDGE_FAULT("interruption_lands_anywhere"))
      PyThreadState_SetAsyncExc(ThreadOf(call.thread), interrupted_class);
    if (!kReadsOtherStacks) {
      call.should_look = ask_threads = true;
      return;
    }
    const PyRef stack = StackOf(call);
    if (!stack || PyList_Append(stacks.get(), stack.get()) < 0) PyErr_Clear();
    StartTracing(call);
  });
  if (collects) PyGC_Enable();
  return CallMethod(interrupter, "aim", "OO", stacks.get(),
                    ask_threads ? Py_True : Py_False)
      .status();
}

bool MayRaiseIn(const WatchedCall& call) {
  const absl::StatusOr<PyRef> stack = Checked(StackOf(call).release());
  if (!stack.ok()) return false;
  const absl::StatusOr<PyRef> answer =
      safe_points_py.Call("may_raise", "(O)", stack->get());
  return answer.ok() && answer->get() == Py_True;
}

absl::Status InterruptionError(absl::string_view message) {
  NDBRIDGE_ASSIGN_OR_RETURN(PyObject * error, InterruptedClass());
  if (const PyRef text = PyRef::Steal(PyUnicode_DecodeUTF8(
          message.data(), std::ssize(message), "replace"))) {
    PyErr_SetObject(error, text.get());
  }
  return StatusFromPythonError();
}

}  // namespace ndbridge::inline v1::internal
