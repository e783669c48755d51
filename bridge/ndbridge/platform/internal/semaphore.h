// Lets one thread sleep until another posts.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_SEMAPHORE_H_
#define NDBRIDGE_PLATFORM_INTERNAL_SEMAPHORE_H_

#include <atomic>

#include "ndbridge/platform/internal/process.h"

namespace ndbridge::inline v1::internal {

// Any thread may post, and one at a time may wait. It has no destructor, and
// holds nothing of the system's, so it survives a fork and the exit.
class Semaphore {
 public:
  // For a forked child.
  void Reset() { count_ = 0; }

  void Post() {
    ++count_;
    // Some standard libraries take a lock here, which an ended waiter may hold.
    if (!OtherThreadsWereEnded()) count_.notify_one();
  }

  void Wait() {
    count_.wait(0);
    --count_;
  }

 private:
  std::atomic<int> count_ = 0;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_SEMAPHORE_H_
