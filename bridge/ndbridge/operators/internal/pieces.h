// Calling an operator's function: broadcasting its inputs, cutting "..." into
// pieces for threads, and summing. The views, one for each array, must fit the
// signature and meet their requirements, as BeginKernelCall leaves them. Any
// thread.

#ifndef NDBRIDGE_OPERATORS_INTERNAL_PIECES_H_
#define NDBRIDGE_OPERATORS_INTERNAL_PIECES_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "ndbridge/c_api.h"
#include "ndbridge/convert/internal/copy_pool.h"
#include "ndbridge/core/internal/waiter.h"
#include "ndbridge/core/tensor_view.h"
#include "ndbridge/operators/internal/operator.h"

namespace ndbridge::inline v1::internal {

struct RunOptions {
  // Runs what takes long.
  Waiter waiter = RunDirectly;
  // The threads that share a large call.
  int (*thread_count)() = ThreadCount;
  decltype(&ParallelFor) parallel_for = ParallelFor;
  uintptr_t stream = 0;  // For views on a GPU.
};

// For views on the CPU. The results do not depend on the number of threads.
absl::Status RunMatched(const Operator& op, const TensorView* const* views,
                        const ndb_scalar* scalars, const RunOptions& options);

// For views on a GPU. Its summed outputs have all of "...".
absl::Status RunOnGpu(const Operator& op, const TensorView* const* views,
                      const ndb_scalar* scalars, uintptr_t stream);

// How many of the last axes of array `i` are not "...", if its caller sees it
// with that rank.
size_t ItemRank(const Operator& op, size_t i, size_t rank);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_OPERATORS_INTERNAL_PIECES_H_
