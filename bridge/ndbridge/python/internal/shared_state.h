// What all binaries that use ndbridge in one process share. The first to be
// initialized provides it, through the interpreter's dict; it is never freed.

#ifndef NDBRIDGE_PYTHON_INTERNAL_SHARED_STATE_H_
#define NDBRIDGE_PYTHON_INTERNAL_SHARED_STATE_H_

#include <Python.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/tensor_rep.h"
#include "ndbridge/python/release.h"

namespace ndbridge::inline v1::internal {

struct PackageApi;

// A C ABI. Fields may be added at the end, behind a check of `size`; any other
// change needs a new name.
inline constexpr char kSharedStateName[] = "ndbridge.shared_state.v1";

struct SharedState {
  size_t size;
  // The main interpreter; null once it has been finalized.
  std::atomic<PyInterpreterState*> interpreter;
  std::atomic<Counters*> counters;  // A list, with one entry for each binary.
  PyObject* copy_required_error;
  // The decref cache; see decref_cache.h.
  void (*defer)(ReleaseNode*);
  void (*run_now)(ReleaseNode*);
  size_t (*drain)();
  std::atomic<ReleaseNode*> head;
  std::atomic<int64_t> pending;
  std::atomic<const PackageApi*> package;  // Null until it is imported.
};

static_assert(offsetof(SharedState, pending) == 8 * sizeof(void*));
static_assert(offsetof(Counters, bytes_copied) == 4 * sizeof(void*));
static_assert(offsetof(ReleaseNode, run) == sizeof(void*));

// Null until Initialize has succeeded in this binary.
[[gnu::visibility("hidden")]] extern std::atomic<SharedState*> shared_state;

inline SharedState& Shared() {
  return *shared_state.load(std::memory_order_acquire);
}

// Initialize, with the repeated case inline.
inline absl::Status EnsureInitialized() {
  const SharedState* state = shared_state.load(std::memory_order_acquire);
  if (state != nullptr && state->interpreter.load(std::memory_order_relaxed) ==
                              PyInterpreterState_Get()) [[likely]] {
    return absl::OkStatus();
  }
  return Initialize();
}

// Every import calls this first, so that a busy producer piles nothing up.
inline void DrainIfPending(SharedState& state) {
  if (state.head.load(std::memory_order_relaxed) != nullptr) [[unlikely]] {
    state.drain();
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

// The totals of all binaries. Any thread, after Initialize.
Stats ReadStats();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_SHARED_STATE_H_
