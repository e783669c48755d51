// What the binaries of one version of ndbridge share in a process. It is found
// through the interpreter's dict, under a key that names the version, and is
// never freed. Binaries of other versions keep their own.
//
// The structs are plain, because each binary may have its own Abseil and C++
// library. They change freely, together with kSharedStateName.

#ifndef NDBRIDGE_PYTHON_INTERNAL_RELEASE_SHARED_STATE_H_
#define NDBRIDGE_PYTHON_INTERNAL_RELEASE_SHARED_STATE_H_

#include <Python.h>

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "ndbridge/c_api.h"
#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/tensor_rep.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/platform/internal/atomic_stack.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/release.h"
#include "ndbridge/sharing/internal/sharing.h"

namespace ndbridge::inline v1::internal {

// Raise the last number with every change to this file's structs, or to one
// that they point to.
inline constexpr char kSharedStateName[] = "ndbridge.state." NDB_VERSION ".5";

// What one binary offers the others.
struct Member {
  const Member* next;
  const Counters* counters;
  // Waits for the tensors that it holds for a device, and gives up the GIL
  // meanwhile if it has it. The second counts those that it has ever held.
  void (*drain_devices)();
  uint64_t (*count_for_devices)();
  // If the object is of that binary's making, and its memory is kept valid by
  // another Python object, returns that one, borrowed. Otherwise null. Called
  // with the GIL.
  PyObject* (*keeper_of_object)(PyObject* object);
  // If that binary made the DLPack tensor, a new reference to an object that
  // keeps its memory valid. Otherwise null. Called with the GIL.
  PyObject* (*keeper_of_export)(const void* managed, bool legacy);
  SharedFinder find_shared;  // Any thread.
};

// How much a drain waits for. Each includes those before it.
enum class DrainScope : int32_t {
  kObjects,         // The decref cache.
  kAll,             // Destructors that block, and what is held for a device.
  kAllUntilSignal,  // The same, but a signal interrupts it.
};

// Deferred release, which the first binary provides.
struct SharedReleases {
  std::atomic<int64_t> pending;  // In the decref cache.
  std::atomic<int64_t> pending_blocking;
  std::atomic<int64_t> wants_reaper;  // Not 0 until an import has started it.

  // Any thread. One push, with no lock and no Python call. The first runs the
  // node with the GIL, and the second without.
  void (*defer)(ReleaseNode*);
  void (*defer_blocking)(ReleaseNode*);

  // The rest need the GIL, in a place where Python code may run anyway.
  void (*run_now)(ReleaseNode*);
  // An import's bounded share of the decref cache.
  void (*run_share)();
  // Returns the number of releases that it ran or waited for, or -1 with a
  // signal's exception set. For kAll it needs no GIL, and then only waits.
  int64_t (*drain)(DrainScope);
  // While the sum of its arguments is not 0, this thread's imports run no
  // share. It needs no GIL.
  void (*excuse_from_share)(int32_t change);
};

struct SharedState {
  // The main interpreter; null once it has been finalized.
  std::atomic<PyInterpreterState*> interpreter;
  // The same, but null while Initialize has work to do for new shared memory.
  std::atomic<PyInterpreterState*> ready_interpreter;
  AtomicStack<Member> members;  // One for each binary.
  PyGILState_STATE (*ensure_gil)();
  SharedReleases releases;
};

// Null until Initialize has succeeded in this binary.
NDBRIDGE_HIDDEN inline constinit std::atomic<SharedState*> shared_state =
    nullptr;

inline SharedState& Shared() {
  return *shared_state.load(std::memory_order_acquire);
}
inline SharedReleases& Releases() { return Shared().releases; }

// Initialize, with the repeated case inline. Whatever gives memory to Python
// calls this after that memory was allocated.
inline absl::Status EnsureInitialized() {
  const SharedState* state = shared_state.load(std::memory_order_acquire);
  if (state != nullptr &&
      state->ready_interpreter.load(std::memory_order_relaxed) ==
          PyInterpreterState_Get()) [[likely]] {
    return absl::OkStatus();
  }
  return Initialize();
}

// Every import calls this first, so that a busy producer piles nothing up.
inline void RunShareOfReleases(SharedReleases& releases) {
  if ((releases.pending.load(std::memory_order_relaxed) |
       releases.wants_reaper.load(std::memory_order_relaxed)) != 0)
      [[unlikely]] {
    releases.run_share();
  }
}

// Changes the count of live owners. Needs the GIL.
inline void CountLive(int64_t change) {
  std::atomic<int64_t>& live = counters.live_under_gil;
#ifdef Py_GIL_DISABLED
  live.fetch_add(change, std::memory_order_relaxed);
#else
  live.store(live.load(std::memory_order_relaxed) + change,
             std::memory_order_relaxed);
#endif
}

absl::Status SubInterpreterError();

struct Stats {
  int64_t live = 0;
  int64_t pending = 0;
  int64_t copies = 0;
  int64_t bytes_copied = 0;
};

// The totals of all members. Any thread, after Initialize.
inline Stats ReadStats() {
  Stats stats = {.pending = Releases().pending + Releases().pending_blocking};
  for (const Member* member = Shared().members.top(); member != nullptr;
       member = member->next) {
    const Counters* c = member->counters;
    stats.live += c->live + c->live_under_gil;
    stats.copies += c->copies;
    stats.bytes_copied += c->bytes_copied;
  }
  return stats;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_RELEASE_SHARED_STATE_H_
