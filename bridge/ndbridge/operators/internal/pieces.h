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
#include "ndbridge/convert/internal/runs.h"
#include "ndbridge/core/internal/c_structs.h"
#include "ndbridge/core/internal/waiter.h"
#include "ndbridge/core/tensor_view.h"
#include "ndbridge/operators/internal/operator.h"
#include "ndbridge/platform/internal/float_mode.h"

namespace ndbridge::inline v1::internal {

struct RunOptions {
  // Runs what takes long.
  Waiter waiter = RunDirectly;
  // The threads that share a large call.
  int (*thread_count)() = ThreadCount;
  decltype(&ParallelFor) parallel_for = ParallelFor;
  uintptr_t stream = 0;  // For views on a GPU.
};

// The arguments of one call of the function.
struct FunctionArguments {
  void Set(size_t i, const TensorView& view, size_t batch_rank) {
    views[i].struct_size = sizeof(ndb_view);
    FillView(views[i], view);
    pointers[i] = &views[i];
    batch_ranks[i] = static_cast<int32_t>(batch_rank);
  }

  absl::Status CallWith(const Operator& op, Operator::Function function,
                        const ndb_scalar* scalars, uintptr_t stream = 0) const {
    const ndb_operator_call call = {sizeof call, pointers, batch_ranks, scalars,
                                    stream};
    // XLA's and TensorFlow's threads flush subnormals, which ours do not.
    const DefaultFloatMode float_mode;
    ndb_error* error = function(op.context, &call);
    return error == nullptr ? absl::OkStatus() : op.take_error(error);
  }

  ndb_view views[kMaxOperands];
  const ndb_view* pointers[kMaxOperands];
  int32_t batch_ranks[kMaxOperands];
};

// Sets `arguments`, and is true, for a small call on the CPU with nothing to
// broadcast or to sum. The function can then be called at once.
bool ArrangeSmallCall(const Operator& op, const TensorView* const* views,
                      FunctionArguments& arguments);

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
