// Keeps a host function from waiting for a worker that is waiting for it. A
// pool is named by any address of its own, which is only compared, and `slot`
// may be kAnySlot for all of its workers. Any thread.

#ifndef NDBRIDGE_WORKER_INTERNAL_HOST_WAITS_H_
#define NDBRIDGE_WORKER_INTERNAL_HOST_WAITS_H_

#include <vector>

#include "absl/status/status.h"
#include "ndbridge/platform/internal/mutex.h"

namespace ndbridge::inline v1::internal {

inline bool SlotsMeet(int a, int b) { return a == b || a < 0 || b < 0; }

// While it lives, this thread runs host code for which those workers may wait.
class WaitedFor {
 public:
  WaitedFor(const void* pool, int slot);
  WaitedFor(const WaitedFor&) = delete;
  ~WaitedFor();

 private:
  friend absl::Status CheckMayWaitFor(const void* pool, int slot);

  struct Place {
    bool operator==(const Place&) const = default;
    bool Meets(const Place& other) const {
      return pool == other.pool && SlotsMeet(slot, other.slot);
    }

    const void* pool;
    int slot;
  };

  absl::Status Add(const Place& target);
  bool IsAwaitedBy(const Place& place) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  static constinit inline Mutex mutex_;
  // The list of those that have targets.
  static constinit inline WaitedFor* first_ ABSL_GUARDED_BY(mutex_) = nullptr;

  const Place by_;
  WaitedFor* const outer_;
  // The workers that it has used. Its own thread changes them, under the mutex.
  std::vector<Place> targets_;
  WaitedFor* next_ ABSL_GUARDED_BY(mutex_) = nullptr;
};

// Call this before a wait for those workers. It fails with FailedPrecondition
// if one of them may be waiting for this thread, even by way of other workers.
// It may throw std::bad_alloc.
absl::Status CheckMayWaitFor(const void* pool, int slot);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_HOST_WAITS_H_
