// ParallelFor on a host's Executor. Any thread.

#ifndef NDBRIDGE_CONVERT_INTERNAL_BORROWED_THREADS_H_
#define NDBRIDGE_CONVERT_INTERNAL_BORROWED_THREADS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "ndbridge/convert/copy.h"

namespace ndbridge::inline v1::internal {

// Calls `task(0)` to `task(count - 1)`, on this thread and in up to `helpers`
// tasks of `executor`, and returns when all are done.
void RunOnExecutor(Executor& executor, int64_t count, int helpers,
                   absl::FunctionRef<void(int64_t)> task);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_BORROWED_THREADS_H_
