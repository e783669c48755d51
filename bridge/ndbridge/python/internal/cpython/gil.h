// The GIL, and threads that outlive the interpreter. On free-threaded builds
// "holding the GIL" means having an attached thread state.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CPYTHON_GIL_H_
#define NDBRIDGE_PYTHON_INTERNAL_CPYTHON_GIL_H_

#include <Python.h>

#include <atomic>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/platform/internal/threads.h"
#include "ndbridge/python/internal/release/shared_state.h"

namespace ndbridge::inline v1::internal {

// This thread's state, or null. On 3.11, that of the GIL's holder instead.
inline const PyThreadState* CurrentThreadState() {
#if PY_VERSION_HEX >= 0x030D0000
  return PyThreadState_GetUnchecked();
#else
  return _PyThreadState_UncheckedGet();
#endif
}

// Whether this thread holds the GIL of the live main interpreter. Safe on any
// thread at any time. PyGILState_Check is not: it says yes on every thread
// after finalization, or once a sub-interpreter has existed.
inline bool HoldsGil() {
  if (NDBRIDGE_FAULT("gil_check_is_trusted") && PyGILState_Check() != 0) {
    return true;
  }
  const PyThreadState* thread = CurrentThreadState();
  if (thread == nullptr) return false;
#if PY_VERSION_HEX < 0x030C0000
  if (thread != PyGILState_GetThisThreadState()) return false;
#endif
  const SharedState* state = shared_state.load(std::memory_order_acquire);
  if (state == nullptr) [[unlikely]]
    return thread->interp == PyInterpreterState_Main();
  return thread->interp == state->interpreter.load(std::memory_order_relaxed);
}

inline bool IsFinalizing() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing() != 0;
#else
  return _Py_IsFinalizing() != 0;
#endif
}

// Calls `function`, which may take the GIL. Older CPythons end a thread that
// asks for it during finalization by unwinding its stack, which aborts the
// process at the first noexcept frame. This parks the thread instead, as newer
// CPythons do. `function` must not throw.
template <class Function>
NDBRIDGE_NOINLINE void ParkIfEnded(Function function) {
  struct Guard {
    bool returned = false;
    ~Guard() {
      if (!returned && !NDBRIDGE_FAULT("ended_thread_unwinds")) ParkForever();
    }
  } guard;
  function();
  guard.returned = true;
}

// PyGILState_Ensure, for a thread that may be new to Python.
inline PyGILState_STATE EnsureGil() {
  return shared_state != nullptr ? Shared().ensure_gil() : PyGILState_Ensure();
}

// Releases the GIL, which the caller holds, for its own lifetime.
class GilReleased {
 public:
  GilReleased() : thread_(PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased() {
    ParkIfEnded([this] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_;
};

// Ends a thread state from PyGILState_Ensure, and releases the GIL. The last
// PyGILState_Release would do it twice if a thread-local's destructor took the
// GIL, as NumPy's DLPack deleter does.
inline void EndThreadState() {
  PyThreadState_Clear(PyThreadState_Get());
  PyThreadState_DeleteCurrent();
}

// A Waiter for callers that hold the GIL.
NDBRIDGE_NOINLINE inline absl::Status WithoutGil(
    absl::FunctionRef<absl::Status()> work) {
  const GilReleased released;
  return work();
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CPYTHON_GIL_H_
