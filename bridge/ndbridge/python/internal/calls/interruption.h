// The native half of safe_points.py: it reads the stacks of late calls, and has
// their code report to that file. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CALLS_INTERRUPTION_H_
#define NDBRIDGE_PYTHON_INTERNAL_CALLS_INTERRUPTION_H_

#include <Python.h>

#include <atomic>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace ndbridge::inline v1::internal {

// A call that may have to be interrupted. Its own thread calls the methods.
struct WatchedCall {
  void Begin() {
    thread = PyThreadState_Get();
    base = PyEval_GetFrame();
    should_look.store(false, std::memory_order_relaxed);
    traced = false;
  }
  void End() {
    if (traced) EndTracing();
  }
  void EndTracing();

  PyThreadState* thread;
  PyFrameObject* base;            // The frame that made the call, or null.
  std::atomic<bool> should_look;  // At its own stack, where there is no GIL.
  // Python 3.11 has no monitoring, so a trace function replaces the thread's.
  bool traced;
  Py_tracefunc own_tracer;
  PyObject* own_tracer_argument;
};

// Arranges for the calls that `each_late` passes to its argument, and no
// others, to raise ndbridge.Interrupted at their next safe point. That argument
// runs no Python code and keeps the GIL. OwnLateCall has the last word. One
// thread at a time may call this.
absl::Status AimAt(
    absl::FunctionRef<void(absl::FunctionRef<void(WatchedCall&)>)> each_late);

// Whether native code that `call`, this thread's, has reached may fail.
bool MayRaiseIn(const WatchedCall& call);

// The error that raises ndbridge.Interrupted.
absl::Status InterruptionError(absl::string_view message);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CALLS_INTERRUPTION_H_
