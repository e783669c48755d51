#include "ndbridge/embed/internal/serving/host_watch.h"

#include <Python.h>

#include <bit>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/platform/internal/background.h"
#include "ndbridge/platform/internal/threads.h"
#include "ndbridge/python/internal/calls/watch.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

// Between two looks at a call that has been cancelled.
constexpr std::chrono::milliseconds kLateLookPause{4};

// Where Python has run a signal's handler.
struct HandlerPlace {
  bool operator==(const HandlerPlace&) const = default;

  const PyFrameObject* frame;
  int instruction;
  uintptr_t stack;
};

// Whether a loop could come back to the frame's instruction without Python
// looking for signals anywhere else. `names` is opcode.opname.
absl::StatusOr<bool> IsAtLoopHead(PyFrameObject* frame, PyObject* names) {
  const PyRef code =
      PyRef::Steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef bytes,
                            Attribute(code.get(), "co_code"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef number,
      Checked(PySequence_GetItem(bytes.get(), PyFrame_GetLasti(frame))));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef text,
                            Checked(PyObject_GetItem(names, number.get())));
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view name, Utf8(text.get()));
  return name == "RESUME" || name.find("JUMP") != std::string_view::npos;
}

// The handler of the wake signal, which ends a late call's sleep or wait.
//
// A native function that looks for signals, as `lock.acquire` does, is ready to
// fail. But Python also runs handlers between instructions, as when that lock
// has just been taken, and an exception there would leave it held. To tell the
// two apart, the handler leaves its signal pending, and raises only if it next
// runs in the very same place. Then the native function has not returned.
absl::Status OnWakeSignal(int signal, PyFrameObject* frame, PyObject* names) {
  static constinit std::optional<HandlerPlace> last;
  const std::optional<HandlerPlace> before = std::exchange(last, std::nullopt);
  if (CheckWatches().ok() || frame == nullptr) return absl::OkStatus();
  const HandlerPlace here = {frame, PyFrame_GetLasti(frame), StackPosition()};
  if (!NDBRIDGE_FAULT("wake_signal_raises_anywhere")) {
    if (!before.has_value()) {
      last = here;
      PyErr_SetInterruptEx(signal);
    }
    if (before != here) return absl::OkStatus();
    NDBRIDGE_ASSIGN_OR_RETURN(const bool loops, IsAtLoopHead(frame, names));
    if (loops) return absl::OkStatus();
  }
  return CheckSafeInterruption();
}

PyObject* HandleWakeSignal(PyObject* names, PyObject* arguments) {
  int signal = 0;
  PyObject* frame = nullptr;
  if (PyArg_ParseTuple(arguments, "iO", &signal, &frame) == 0) return nullptr;
  return Enter([&]() -> absl::StatusOr<PyRef> {
    NDBRIDGE_RETURN_IF_ERROR(OnWakeSignal(
        signal, frame != Py_None ? PyEval_GetFrame() : nullptr, names));
    return PyRef::NewRef(Py_None);
  });
}

absl::Status SetWakeHandler(int signal) {
  static PyMethodDef method = {"end_late_wait", HandleWakeSignal, METH_VARARGS,
                               nullptr};
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef names,
                            ImportAttribute("opcode", "opname"));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef set,
                            ImportAttribute("signal", "signal"));
  return Checked(PyObject_CallFunction(set.get(), "iN", signal,
                                       PyCFunction_New(&method, names.get())))
      .status();
}

}  // namespace

absl::StatusOr<HostWatch*> HostWatch::Start() {
  NDBRIDGE_ASSIGN_OR_RETURN(std::unique_ptr<Parent> host, Parent::Open());
  if (host->wake_signal() != 0)
    NDBRIDGE_RETURN_IF_ERROR(SetWakeHandler(host->wake_signal()));
  std::unique_ptr<HostWatch> watch(new HostWatch(std::move(host)));
  const auto run = [](void* argument) {
    for (auto& self = *static_cast<HostWatch*>(argument);;) {
      self.host_->AwaitAlarm();
      if (self.Look()) self.ScheduleLooks();
    }
  };
  if (!RunInBackground(run, watch.get()))
    return MemoryError("cannot start a thread to watch the host");
  return watch.release();
}

// Without a thread for this, a late call that waits is left to its grace
// period.
void HostWatch::ScheduleLooks() {
  static HostWatch* const self = this;  // A process has only one.
  static constinit PeriodicTask looks(kLateLookPause,
                                      [] { return self->Look(); });
  looks.Schedule();
}

bool HostWatch::Look() {
  const MutexLock lock(mutex_);
  if (!in_call_ || !(cancellation_.cancelled() || channel_.HasBytes()))
    return false;
  cancellation_.Cancel();
  // The handler needs two signals. The pause between pairs doubles, because
  // some native code starts its wait afresh after each signal.
  ++late_looks_;
  if (std::has_single_bit(late_looks_) || std::has_single_bit(late_looks_ - 1))
    host_->WakeMainThread();
  return true;
}

CallOptions HostWatch::BeginCall(bool interrupted) {
  const MutexLock lock(mutex_);
  // The alarm may have come already.
  if (interrupted || channel_.HasBytes()) {
    cancellation_.Cancel();
    ScheduleLooks();
  } else if (cancellation_.cancelled()) {
    cancellation_.Reset();
  }
  in_call_ = true;
  late_looks_ = 0;
  return {.cancellation = &cancellation_};
}

void HostWatch::EndCall() {
  const MutexLock lock(mutex_);
  in_call_ = false;
}

}  // namespace ndbridge::inline v1::internal
