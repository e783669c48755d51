// How a caller bounds a wait for another process.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_PATIENCE_H_
#define NDBRIDGE_PLATFORM_INTERNAL_PATIENCE_H_

#include <chrono>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace ndbridge::inline v1::internal {

// Says how long the next wait may be, or why to give up. A negative time has no
// limit. It is called on the waiting thread before each wait, and a signal ends
// a wait early.
using Patience = absl::FunctionRef<absl::StatusOr<std::chrono::milliseconds>()>;

// The Patience that never gives up.
inline absl::StatusOr<std::chrono::milliseconds> WithoutLimit() {
  return std::chrono::milliseconds(-1);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_PATIENCE_H_
