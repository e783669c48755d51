// The shared memory that a late call may still write to, although its caller
// has left. A caller that tries again, on any worker, passes the same output,
// and the late call would spoil the new result. So the new call waits.

#ifndef NDBRIDGE_WORKER_INTERNAL_LATE_WRITES_H_
#define NDBRIDGE_WORKER_INTERNAL_LATE_WRITES_H_

#include <atomic>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/worker/internal/wire.h"

namespace ndbridge::inline v1::internal {

// Any thread. It may throw std::bad_alloc.
class LateWrites {
 public:
  // Marks the writable ones of `lent` for as long as this lives, but not past
  // `until`, because in a forked child it lives for ever.
  LateWrites(absl::Span<const WireWriter::Lent> lent,
             CallOptions::Clock::time_point until);
  LateWrites(const LateWrites&) = delete;
  ~LateWrites();

  // Waits until none of `lent` is marked. Fails at a limit.
  static absl::Status Await(absl::Span<const WireWriter::Lent> lent,
                            const CallOptions& limits);

 private:
  static bool AnyOverlaps(absl::Span<const WireWriter::Lent> lent);

  static constinit inline Mutex mutex_;
  // The list of them all. It changes only under the mutex.
  static constinit inline std::atomic<LateWrites*> first_ = nullptr;

  const absl::Span<const WireWriter::Lent> lent_;  // Borrowed.
  const CallOptions::Clock::time_point until_;
  LateWrites* next_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_LATE_WRITES_H_
