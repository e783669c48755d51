#include "ndbridge/embed/internal/shipping.h"

#include <Python.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string_view>

#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/embed/internal/host_calls.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/signals.h"
#include "ndbridge/python/internal/calls/embedded.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr char kShippingSource[] = {
#include "shipping_py.inc"
    0};
constinit EmbeddedFile shipping_py(kShippingSource);

struct Capture {
  OutputFunction output;
  bool ended = false;
  // Recursive, because the function may call Python code that prints.
  std::recursive_mutex mutex = {};
  int64_t process = ProcessId();
};

// Neither is ever freed.
constinit std::atomic<Capture*> capture = nullptr;
constinit PyObject* signal_server = nullptr;

// deliver(number, bytes) returns whether the host took the bytes.
PyObject* DeliverOutput(PyObject* /*self*/, PyObject* arguments) {
  int number = 0;
  PyObject* bytes = nullptr;
  if (PyArg_ParseTuple(arguments, "iS", &number, &bytes) == 0) return nullptr;
  Capture& sink = *capture;
  if (sink.process != ProcessId()) Py_RETURN_FALSE;
  const std::string_view text(PyBytes_AS_STRING(bytes),
                              PyBytes_GET_SIZE(bytes));
  const auto deliver = [&]() -> absl::StatusOr<bool> {
    const GilReleased released;
    const std::lock_guard lock(sink.mutex);
    if (sink.ended) return false;
    sink.output(number == 1 ? OutputStream::kStdout : OutputStream::kStderr,
                text);
    return true;
  };
  return Enter([&]() -> absl::StatusOr<PyRef> {
    NDBRIDGE_ASSIGN_OR_RETURN(const bool taken,
                              CatchHostExceptions("output", deliver));
    return Checked(PyBool_FromLong(taken));
  });
}

template <void (*kFunction)(int)>
PyObject* ForSignal(PyObject* /*self*/, PyObject* argument) {
  int number = 0;
  if (PyArg_Parse(argument, "i", &number) == 0) return nullptr;
  kFunction(number);
  Py_RETURN_NONE;
}

PyObject* IsStopping(PyObject* capsule, PyObject* /*unused*/) {
  return PyBool_FromLong(
      *static_cast<std::atomic<bool>*>(PyCapsule_GetPointer(capsule, nullptr)));
}

}  // namespace

absl::Status CaptureOutput(const OutputFunction& output) {
  static PyMethodDef deliver = {"deliver", DeliverOutput, METH_VARARGS,
                                nullptr};
  capture = new Capture{output};
  return shipping_py
      .Call("capture_output", "N", PyCFunction_New(&deliver, nullptr))
      .status();
}

void EndCapture() {
  if (Capture* sink = capture;
      sink != nullptr && sink->process == ProcessId()) {
    const std::lock_guard lock(sink->mutex);
    sink->ended = true;
  }
}

absl::Status AcceptSignalHandlers(SignalHandlers policy) {
  if (policy == SignalHandlers::kRefuse)
    return shipping_py.Call("explain_refusals", nullptr).status();
  if (policy == SignalHandlers::kIgnore)
    return shipping_py.Call("ignore_signal_handlers", nullptr).status();
  static PyMethodDef save = {"save", ForSignal<SaveSignalHandler>, METH_O,
                             nullptr};
  static PyMethodDef restore = {"restore", ForSignal<RestoreSignalHandler>,
                                METH_O, nullptr};
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef server,
      shipping_py.Call("MainThread", "NN", PyCFunction_New(&save, nullptr),
                       PyCFunction_New(&restore, nullptr)));
  signal_server = server.release();
  return absl::OkStatus();
}

void ServeSignalHandlers(const std::atomic<bool>& stop) {
  static PyMethodDef definition = {"stopping", IsStopping, METH_NOARGS,
                                   nullptr};
  if (signal_server == nullptr) return;
  const PyRef flag = PyRef::Steal(
      PyCapsule_New(const_cast<std::atomic<bool>*>(&stop), nullptr, nullptr));
  if (!flag) return PyErr_WriteUnraisable(nullptr);
  // A handler's exception may come at any point, and so end the loop. Only a
  // `serve` that returns has given the host its own handlers back, so it is
  // tried again after the stop too, though not for ever.
  int tries_after_stop = 100;
  while (!PyRef::Steal(PyObject_CallMethod(
      signal_server, "serve", "N", PyCFunction_New(&definition, flag.get())))) {
    PyErr_WriteUnraisable(nullptr);
    if (stop && --tries_after_stop == 0) break;
  }
}

}  // namespace ndbridge::inline v1::internal
