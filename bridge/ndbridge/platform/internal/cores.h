// The processor's cores, and how many of them this process may use. Any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_CORES_H_
#define NDBRIDGE_PLATFORM_INTERNAL_CORES_H_

#include <climits>

namespace ndbridge::inline v1::internal {

inline constexpr int kNoCoreLimit = INT_MAX;

// The cores that this thread may run on, or kNoCoreLimit if that is unknown.
int AllowedCores();

// The core that this thread is on, or -1.
int CurrentCore();

// Moves this thread to another of its cores, if it is on `core`.
void LeaveCore(int core);

// The cores' worth of time that this process's container grants it, rounded up,
// or kNoCoreLimit. It reads files under `root`, which only tests change.
int CoreQuota(const char* root = "") noexcept;

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_CORES_H_
