#include "ndbridge/python/internal/cpython/spare_thread_state.h"

#include <Python.h>

#include <atomic>
#include <memory>

#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/tracemalloc.h"

#if PY_VERSION_HEX < 0x030C0000
// Makes it the state that PyGILState_Ensure finds. Later versions do that when
// the thread first takes the GIL with it.
extern "C" PyAPI_FUNC(void)
    _PyThreadState_SetCurrent(PyThreadState*);  // NOLINT
#endif

namespace ndbridge::inline v1::internal {
namespace {

constinit std::atomic<PyThreadState*> spare_state = nullptr;
// New threads take turns, since each leaves a spare state for the next.
constinit Mutex spare_state_turn;

bool NeedsSpareState() {
#ifdef Py_GIL_DISABLED
  return false;  // A state belongs to the thread that made it.
#else
  return Py_Version < 0x030C0900 ||
         (Py_Version >= 0x030D0000 && Py_Version < 0x030D0200);
#endif
}

}  // namespace

void ReserveSpareThreadState() {
  if (!NeedsSpareState() || spare_state != nullptr) return;
  PyThreadState* state = PyThreadState_New(PyInterpreterState_Get());
  // Or an exception that is sent to this thread could go to that state.
  if (state != nullptr) state->thread_id = state->native_thread_id = 0;
  spare_state = state;
}

void ForgetSpareThreadState() {
  spare_state = nullptr;
  std::construct_at(&spare_state_turn);
}

PyGILState_STATE EnsureGilWithSpareState() {
  if (NeedsSpareState() && PyGILState_GetThisThreadState() == nullptr &&
      !IsFinalizing() && tracemalloc::IsTracing()) {
    const MutexLock lock(spare_state_turn);
    if (PyThreadState* state = spare_state.exchange(nullptr)) {
#if PY_VERSION_HEX < 0x030C0000
      _PyThreadState_SetCurrent(state);
#endif
      PyEval_RestoreThread(state);
      state->thread_id = PyThread_get_thread_ident();
      state->native_thread_id = PyThread_get_thread_native_id();
      ReserveSpareThreadState();
      return PyGILState_UNLOCKED;
    }
  }
  return PyGILState_Ensure();
}

}  // namespace ndbridge::inline v1::internal
