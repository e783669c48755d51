// Releases that wait their turn. Adding one is a single lock-free push.

#ifndef NDBRIDGE_PYTHON_INTERNAL_RELEASE_QUEUE_H_
#define NDBRIDGE_PYTHON_INTERNAL_RELEASE_QUEUE_H_

#include <atomic>
#include <cstdint>

#include "ndbridge/core/internal/tensor_rep.h"
#include "ndbridge/platform/internal/atomic_stack.h"
#include "ndbridge/platform/internal/mutex.h"

namespace ndbridge::inline v1::internal {

// Any number of threads may push and run at once. Releases start in the order
// of their pushes, and the queue knows which of them have not finished.
class ReleaseQueue {
 public:
  // A place in the order: the number of releases that came before it.
  using Mark = uint64_t;
  static constexpr Mark kNoEnd = UINT64_MAX;  // For RunOne.

  // `pending` counts the unfinished releases. Other binaries read it, so it
  // lives in the shared state.
  explicit constexpr ReleaseQueue(std::atomic<int64_t>& pending)
      : pending_(pending) {}

  // Takes no lock and allocates nothing. Returns the new `pending()`.
  int64_t Push(ReleaseNode* node);

  int64_t pending() const { return pending_; }
  bool HasWaiting() const { return !pushed_.empty() || oldest_ != nullptr; }

  // The place after everything that has been pushed.
  Mark End();

  // If the oldest waiting release lies before `end`, calls `run` with it, under
  // no lock, and returns true.
  bool RunOne(Mark end, void (*run)(ReleaseNode*));

  // Whether every release before `end` has finished.
  bool FinishedBefore(Mark end);

  // For a forked child: forgets every release, since the parent runs them.
  void Forget();

 private:
  // A release in progress. It is not on the stack of the thread that runs it,
  // which an ending Python may free without unwinding, on Windows and macOS.
  struct Running {
    Mark place;
    Running* next;
  };

  Mark TakePushed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);  // Returns End().

  AtomicStack<ReleaseNode> pushed_;  // The newest.
  std::atomic<int64_t>& pending_;

  Mutex mutex_;
  std::atomic<ReleaseNode*> oldest_ = nullptr;  // Changed under the mutex.
  ReleaseNode* newest_ ABSL_GUARDED_BY(mutex_) = nullptr;
  Mark started_ ABSL_GUARDED_BY(mutex_) = 0;
  Mark end_ ABSL_GUARDED_BY(mutex_) = 0;
  Running* running_ ABSL_GUARDED_BY(mutex_) = nullptr;
  Running* spare_ ABSL_GUARDED_BY(mutex_) = nullptr;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_RELEASE_QUEUE_H_
