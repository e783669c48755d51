// The threads that help with large copies. They start on first need.

#ifndef NDBRIDGE_CONVERT_INTERNAL_COPY_POOL_H_
#define NDBRIDGE_CONVERT_INTERNAL_COPY_POOL_H_

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace ndbridge::inline v1::internal {

// Waking a thread costs as much as copying a few hundred KiB.
inline constexpr int64_t kBytesPerThread = int64_t{1} << 20;

// The most threads that one copy may use.
int ThreadCount();

// Calls `task(0)` to `task(count - 1)`, on this thread and up to `threads - 1`
// others, and returns when all are done. If the pool is busy, this thread does
// them all. `count` is positive, and `task` must not throw.
void ParallelFor(int64_t count, int threads,
                 absl::FunctionRef<void(int64_t)> task);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_COPY_POOL_H_
