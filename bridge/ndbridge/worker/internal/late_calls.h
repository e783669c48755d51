// The errors of a worker's call that has reached a limit. Any thread. They may
// throw std::bad_alloc.

#ifndef NDBRIDGE_WORKER_INTERNAL_LATE_CALLS_H_
#define NDBRIDGE_WORKER_INTERNAL_LATE_CALLS_H_

#include <algorithm>
#include <chrono>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace ndbridge::inline v1::internal {

// How long a caller stays after its limit, to learn where the script was.
inline constexpr std::chrono::milliseconds kInterruptedReply{50};

inline bool IsLimit(const absl::Status& status) {
  return absl::IsDeadlineExceeded(status) || absl::IsCancelled(status);
}

// The error of a call that has reached `limit`, and has then come to `ending`.
inline absl::Status AfterInterruption(const absl::Status& limit,
                                      const absl::Status& ending) {
  absl::string_view details = ending.message();
  // The worker takes any limit for a cancellation, and says so in one line.
  if (absl::IsCancelled(ending))
    details.remove_prefix(std::min(details.find('\n'), details.size() - 1) + 1);
  if (details.empty()) return limit;
  return {limit.code(), absl::StrCat(limit.message(), "\n", details)};
}

// The error of one whose caller leaves before it has stopped.
inline absl::Status StillBusy(const absl::Status& limit,
                              std::chrono::milliseconds grace) {
  return {limit.code(),
          absl::StrCat(limit.message(),
                       "; the worker is still busy with it, and is killed "
                       "unless it stops within ",
                       grace.count(), " ms")};
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_LATE_CALLS_H_
