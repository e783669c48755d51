// Holding a call to its CallOptions. Any thread.

#ifndef NDBRIDGE_CORE_INTERNAL_LIMITS_H_
#define NDBRIDGE_CORE_INTERNAL_LIMITS_H_

#include <algorithm>
#include <chrono>

#include "absl/status/status.h"
#include "ndbridge/core/call_options.h"

namespace ndbridge::inline v1::internal {

inline bool HasLimits(const CallOptions& options) {
  return options.cancellation != nullptr ||
         options.deadline != CallOptions().deadline;
}

inline bool IsCancelled(const CallOptions& options) {
  return options.cancellation != nullptr && options.cancellation->cancelled();
}

// The error for a limit that has been reached, or OK.
inline absl::Status CheckLimits(const CallOptions& options) {
  if (IsCancelled(options))
    return absl::CancelledError("the call was cancelled");
  if (options.deadline != CallOptions().deadline &&
      CallOptions::Clock::now() >= options.deadline) {
    return absl::DeadlineExceededError("the call passed its deadline");
  }
  return absl::OkStatus();
}

// What a call returns that has come to `status`. A limit comes before success.
inline absl::Status AfterLimits(const absl::Status& status,
                                const CallOptions& options) {
  return status.ok() ? CheckLimits(options) : status;
}

// When a caller that waits must check the limits again. A Cancellation wakes
// nobody, because a signal handler may set it.
inline CallOptions::Clock::time_point NextLook(
    const CallOptions& options,
    CallOptions::Clock::time_point now = CallOptions::Clock::now()) {
  return std::min(options.deadline,
                  now + std::chrono::milliseconds(
                            options.cancellation != nullptr ? 5 : 60'000));
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_LIMITS_H_
