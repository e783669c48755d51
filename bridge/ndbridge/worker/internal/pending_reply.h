// The result that a worker still owes for a coroutine.

#ifndef NDBRIDGE_WORKER_INTERNAL_PENDING_REPLY_H_
#define NDBRIDGE_WORKER_INTERNAL_PENDING_REPLY_H_

#include <functional>

#include "absl/status/statusor.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/core/value.h"

namespace ndbridge::inline v1::internal {

// It needs no turn, so give that up first. Call either Await or Then, once. The
// result is as from WorkerProcess::Ask, also at a limit and when the process
// ends. Whoever drops it without calling either cancels the coroutine. It holds
// the call's shared memory for as long as that is needed. Thread-safe.
class PendingReply {
 public:
  using Done = std::function<void(absl::StatusOr<Value>)>;

  virtual ~PendingReply() = default;

  // At one of `limits`, it cancels the coroutine, and fails within 50 ms.
  virtual absl::StatusOr<Value> Await(const CallOptions& limits) = 0;

  // The same, but no thread waits, and this object may be dropped. `done` is
  // called exactly once, without any lock, on a background thread that all
  // workers share, so it must not block. Until then the Cancellation of
  // `limits` must live. It throws nothing.
  virtual void Then(const CallOptions& limits, Done done) = 0;

  // Acts as that Cancellation would. It neither waits nor throws.
  virtual void Cancel() = 0;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_PENDING_REPLY_H_
