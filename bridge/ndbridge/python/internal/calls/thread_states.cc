#include "ndbridge/python/internal/calls/thread_states.h"

#include <Python.h>

#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/threads.h"
#include "ndbridge/python/internal/calls/gate.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/private_api.h"
#include "ndbridge/python/internal/release/owners.h"

namespace ndbridge::inline v1::internal {
namespace {

// A call from a later thread_local's destructor must not keep a second one.
constinit thread_local bool has_kept_a_state = false;

struct KeptThreadState {
  static void EndInPlace(void* argument) {
    const std::unique_ptr<KeptThreadState> kept(
        static_cast<KeptThreadState*>(argument));
    // In a forked child, the GIL may belong to a thread that is gone.
    // Inside a call, something has called exit().
    if (kept->process != ProcessId() || IsInsideGate() || HoldsGil()) return;
    const GateEntry entry;
    if (!entry.status().ok()) return;
    ParkIfEnded([state = kept->state] {
      if (state == PyGILState_GetThisThreadState()) {
        PyEval_RestoreThread(state);
        return EndThreadState();
      }
      const PyGILState_STATE gil = EnsureGil();
      DeleteStateOfEndedThread(state);
      PyGILState_Release(gil);
    });
  }

  static void EndInCache(ReleaseNode* node) {
    const std::unique_ptr<KeptThreadState> kept(
        reinterpret_cast<KeptThreadState*>(node));
    // Finalization has deleted every other thread's state.
    if (!IsFinalizing()) DeleteStateOfEndedThread(kept->state);
  }

  ReleaseNode node = {nullptr, EndInCache};
  PyThreadState* state = PyThreadState_Get();
  int64_t process = ProcessId();
};

}  // namespace

bool HasKeptThreadState() { return has_kept_a_state; }

void KeepThreadState(bool end_in_place) {
  if (std::exchange(has_kept_a_state, true)) return;
  auto* kept = new (std::nothrow) KeptThreadState;
  if (kept == nullptr) return;
  PyGILState_Ensure();  // Released when the thread ends.
  // Without a GIL nobody can keep an ending thread waiting, and its allocator
  // must not outlive it.
  if (end_in_place || !GilIsEnabled() ||
      NDBRIDGE_FAULT("worker_ends_with_the_gil")) {
    AtThreadEnd(KeptThreadState::EndInPlace, kept);
  } else {
    AfterThreadLocals(
        [](void* node) { RunLater(static_cast<ReleaseNode*>(node)); }, kept);
  }
}

}  // namespace ndbridge::inline v1::internal
