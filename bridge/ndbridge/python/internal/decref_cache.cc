#include "ndbridge/python/internal/decref_cache.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "ndbridge/python/internal/gil.h"
#include "ndbridge/python/internal/reaper.h"

namespace ndbridge::inline v1::internal {
namespace {

// Releasing one object can release the next, without end. Past this depth the
// outermost frame takes over, so a long chain cannot overflow the stack.
constexpr int kMaxDepth = 16;

struct ThisThread {
  int depth = 0;  // Releases in progress.
  ReleaseNode* backlog = nullptr;
};
constinit thread_local ThisThread this_thread;

void Invoke(ReleaseNode* node) {
  if (PyErr_Occurred() == nullptr) [[likely]] {
    node->run(node);
    return;
  }
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  node->run(node);
  PyErr_Restore(type, value, traceback);
}

void RunNow(ReleaseNode* node) {
  ThisThread& self = this_thread;
  if (self.depth >= kMaxDepth) [[unlikely]] {
    node->next = std::exchange(self.backlog, node);
    return;
  }
  ParkIfEnded([&self, node] {
    ++self.depth;
    Invoke(node);
    while (self.depth == 1 && self.backlog != nullptr) {
      Invoke(std::exchange(self.backlog, self.backlog->next));
    }
    --self.depth;
  });
}

void Defer(ReleaseNode* node) {
  // A release that another release caused runs right after it, so a chain
  // through a foreign deleter does not cost one round of the reaper a link.
  // The GIL is tested first: a worker's first use of a thread_local allocates.
  if (HoldsGil() && this_thread.depth > 0) {
    node->next = std::exchange(this_thread.backlog, node);
    return;
  }
  SharedState& state = OwnState();
  state.pending.fetch_add(1, std::memory_order_relaxed);
  node->next = state.head.load(std::memory_order_relaxed);
  while (!state.head.compare_exchange_weak(node->next, node)) {
  }
  RouseReaper();
}

size_t Drain() {
  SharedState& state = OwnState();
  // Detach the batch first: finalizers may push more. Then put it in order.
  ReleaseNode* newest = state.head.exchange(nullptr, std::memory_order_acquire);
  ReleaseNode* oldest = nullptr;
  size_t count = 0;
  for (; newest != nullptr; ++count) {
    ReleaseNode* node = std::exchange(newest, newest->next);
    node->next = std::exchange(oldest, node);
  }
  while (oldest != nullptr) {
    RunNow(std::exchange(oldest, oldest->next));
    state.pending.fetch_sub(1, std::memory_order_relaxed);
  }
  return count;
}

constinit SharedState own_state = {.size = sizeof(SharedState),
                                   .interpreter = nullptr,
                                   .counters = nullptr,
                                   .copy_required_error = nullptr,
                                   .defer = Defer,
                                   .run_now = RunNow,
                                   .drain = Drain,
                                   .head = nullptr,
                                   .pending = 0,
                                   .package = nullptr};

}  // namespace

SharedState& OwnState() { return own_state; }

}  // namespace ndbridge::inline v1::internal
