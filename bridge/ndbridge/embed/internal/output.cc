#include "ndbridge/embed/internal/output.h"

#include <Python.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/python/internal/calls/embedded.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/worker/internal/host_calls.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr char kOutputSource[] = {
#include "output_py.inc"
    0};
constinit EmbeddedFile output_py(kOutputSource);

struct Capture {
  // Null once the capture has ended, which the function itself may cause.
  std::shared_ptr<OutputSink> output;
  // Recursive, because the function may call Python code that prints.
  std::recursive_mutex mutex = {};
  int64_t process = ProcessId();
};

constinit std::atomic<Capture*> capture = nullptr;  // It is never freed.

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
    const std::shared_ptr<OutputSink> output = sink.output;
    if (output == nullptr) return false;
    NDBRIDGE_RETURN_IF_ERROR((*output)(
        number == 1 ? OutputStream::kStdout : OutputStream::kStderr, text));
    return true;
  };
  return Enter([&]() -> absl::StatusOr<PyRef> {
    NDBRIDGE_ASSIGN_OR_RETURN(const bool taken,
                              CatchHostExceptions("output", deliver));
    return Checked(PyBool_FromLong(taken));
  });
}

PyObject* FlushThenWrite(PyObject* write, PyObject* bytes) {
  {
    const GilReleased released;
    std::fflush(stdout);
    std::fflush(stderr);
  }
  return PyObject_CallOneArg(write, bytes);
}

}  // namespace

absl::Status CaptureOutput(const OutputFunction& output) {
  return CaptureOutputWith(
      [output](OutputStream stream, std::string_view text) {
        output(stream, text);
        return absl::OkStatus();
      });
}

absl::Status CaptureOutputWith(OutputSink sink) {
  static PyMethodDef deliver = {"deliver", DeliverOutput, METH_VARARGS,
                                nullptr};
  capture = new Capture{std::make_shared<OutputSink>(std::move(sink))};
  return output_py
      .Call("capture_output", "N", PyCFunction_New(&deliver, nullptr))
      .status();
}

void EndCapture() {
  if (Capture* sink = capture;
      sink != nullptr && sink->process == ProcessId()) {
    const std::lock_guard lock(sink->mutex);
    sink->output = nullptr;
  }
}

absl::Status OrderOutputAfterHosts() {
  static PyMethodDef definition = {"write", FlushThenWrite, METH_O, nullptr};
  for (const char* name : {"stdout", "stderr"}) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef stream, ImportAttribute("sys", name));
    // It is None if the descriptor is closed, or may be a site's own object.
    static constinit Name buffer("buffer");
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef file,
                              OptionalAttribute(stream.get(), buffer));
    if (!file) continue;
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef write,
                              Attribute(file.get(), "write"));
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef ordered,
        Checked(PyCFunction_New(&definition, write.get())));
    NDBRIDGE_RETURN_IF_ERROR(CheckedCode(
        PyObject_SetAttrString(file.get(), "write", ordered.get())));
  }
  return absl::OkStatus();
}

}  // namespace ndbridge::inline v1::internal
