// What stands behind a PendingCall.

#ifndef NDBRIDGE_WORKER_INTERNAL_CALL_STATE_H_
#define NDBRIDGE_WORKER_INTERNAL_CALL_STATE_H_

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/embed/function.h"
#include "ndbridge/platform/internal/mutex.h"

namespace ndbridge::inline v1::internal {

// Thread-safe.
class CallState {
 public:
  using OnDone = std::function<void(const absl::StatusOr<Value>& result)>;

  CallState(OnDone on_done, CallOptions::Clock::time_point deadline);

  // They are valid for as long as this object.
  const CallOptions& limits() const { return limits_; }

  // Call it once, without the GIL or any lock, on a thread that may block,
  // after dropping the call's arguments. It throws nothing.
  void Finish(absl::StatusOr<Value> result);

  // From now on, Await fails with any error of `check` instead of waiting. That
  // runs on the thread that would wait, and says if the wait could never end.
  void CheckWaitsWith(std::function<absl::Status()> check);

  // As in PendingCall.
  bool done();
  absl::StatusOr<Value> Await(const CallOptions& options);
  void Cancel() {
    cancellation_.Cancel();
    if (on_cancel_) on_cancel_();
  }

  // Has Cancel call `wake`, which must neither block nor throw, so that nothing
  // needs to poll. Only FunctionRep::Start may call this.
  void OnCancel(std::function<void()> wake) { on_cancel_ = std::move(wake); }

 private:
  Cancellation cancellation_;
  const CallOptions limits_;
  const int64_t process_;
  OnDone on_done_;
  std::function<void()> on_cancel_;
  absl::StatusOr<Value> result_;  // Constant from the call of `on_done_`.

  Mutex mutex_;
  std::condition_variable_any changed_;
  std::function<absl::Status()> check_ ABSL_GUARDED_BY(mutex_);
  std::thread::id finisher_ ABSL_GUARDED_BY(mutex_);
  bool done_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_CALL_STATE_H_
