// Deadlines and cancellation for calls into Python. docs/embedding.md says
// where they interrupt.

#ifndef NDBRIDGE_CORE_CALL_OPTIONS_H_
#define NDBRIDGE_CORE_CALL_OPTIONS_H_

#include <atomic>
#include <chrono>
#include <cstdint>

// ndb.h includes this too, so it is written in C++17.
namespace ndbridge {
inline namespace v1 {

// A flag that stops every call whose CallOptions point to it. Its methods
// cannot fail, and may be called on any thread or in a signal handler.
class Cancellation {
 public:
  constexpr Cancellation() = default;
  Cancellation(const Cancellation&) = delete;

  // Stops the calls in progress, and makes later calls fail at once.
  void Cancel() { cancelled_ = 1; }
  // Lets later calls run again. Wait for the cancelled calls to return first.
  void Reset() { cancelled_ = 0; }

  bool cancelled() const { return cancelled_ != 0; }

 private:
  static_assert(std::atomic<int32_t>::is_always_lock_free);

  std::atomic<int32_t> cancelled_ = 0;
};

// The limits of one call. This is a plain value, safe on any thread. A call
// that reaches a limit before it returns fails with DeadlineExceeded or
// Cancelled. In ndb.h those errors are NDB_DEADLINE_EXCEEDED and NDB_CANCELLED.
struct CallOptions {
  using Clock = std::chrono::steady_clock;

  // By default there is no deadline.
  Clock::time_point deadline = (Clock::time_point::max)();
  // May be null. Otherwise the flag must stay alive until the call returns.
  const Cancellation* cancellation = nullptr;
  // A host's call with limits runs on another thread, so that the caller can
  // leave one that cannot be interrupted. Set this for code that is tied to the
  // calling thread, and the caller waits for such a call instead. Callbacks and
  // WithGil always do that, and a Worker never needs to.
  bool same_thread = false;
};

}  // namespace v1
}  // namespace ndbridge

#endif  // NDBRIDGE_CORE_CALL_OPTIONS_H_
