#include "ndbridge/embed/internal/signal_handlers.h"

#include <Python.h>

#include <atomic>

#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/platform/internal/signals.h"
#include "ndbridge/python/internal/calls/embedded.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr char kSignalHandlersSource[] = {
#include "signal_handlers_py.inc"
    0};
constinit EmbeddedFile signal_handlers_py(kSignalHandlersSource);

// It is never freed.
constinit PyObject* signal_server = nullptr;

template <void (*kFunction)(int)>
PyObject* ForSignal(PyObject* /*self*/, PyObject* argument) {
  int number = 0;
  if (PyArg_Parse(argument, "i", &number) == 0) return nullptr;
  kFunction(number);
  Py_RETURN_NONE;
}

}  // namespace

absl::Status AcceptSignalHandlers(SignalHandlers policy) {
  if (policy == SignalHandlers::kRefuse)
    return signal_handlers_py.Call("explain_refusals", nullptr).status();
  if (policy == SignalHandlers::kIgnore)
    return signal_handlers_py.Call("ignore_signal_handlers", nullptr).status();
  static PyMethodDef save = {"save", ForSignal<SaveSignalHandler>, METH_O,
                             nullptr};
  static PyMethodDef restore = {"restore", ForSignal<RestoreSignalHandler>,
                                METH_O, nullptr};
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef server, signal_handlers_py.Call(
                        "MainThread", "NN", PyCFunction_New(&save, nullptr),
                        PyCFunction_New(&restore, nullptr)));
  signal_server = server.release();
  return absl::OkStatus();
}

void ServeSignalHandlers(const std::atomic<bool>& stop) {
  static constinit const std::atomic<bool>* flag = nullptr;
  static PyMethodDef stopping = {
      "stopping", [](PyObject*, PyObject*) { return PyBool_FromLong(*flag); },
      METH_NOARGS, nullptr};
  if (signal_server == nullptr) return;
  flag = &stop;
  // A handler's exception may come at any point, and so end the loop. Only a
  // `serve` that returns has given the host its own handlers back, so it is
  // tried again after the stop too, though not for ever.
  int tries_after_stop = 100;
  while (!PyRef::Steal(PyObject_CallMethod(
      signal_server, "serve", "N", PyCFunction_New(&stopping, nullptr)))) {
    PyErr_WriteUnraisable(nullptr);
    if (stop && --tries_after_stop == 0) break;
  }
}

}  // namespace ndbridge::inline v1::internal
