// Running an operator on views that it only borrows. Nothing here uses Python.
// Any thread.

#ifndef NDBRIDGE_OPERATORS_INTERNAL_RUN_H_
#define NDBRIDGE_OPERATORS_INTERNAL_RUN_H_

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/c_api.h"
#include "ndbridge/convert/internal/promotion.h"
#include "ndbridge/convert/internal/runs.h"
#include "ndbridge/core/tensor_view.h"
#include "ndbridge/operators/internal/operator.h"
#include "ndbridge/operators/internal/pieces.h"

namespace ndbridge::inline v1::internal {

// What a call is known to be before its inputs have memory.
struct CallPlan {
  DType dtypes[kMaxOperands];  // In which the function sees each array.
  Dims shapes[kMaxOperands];  // An empty list has the axes that it cannot show.
};

// An input of a call that is being traced. Its lengths may be symbols, as
// CallShapes has them.
struct TracedInput {
  Values values;
  absl::Span<const int64_t> shape;
  bool has_rank = true;  // If an input has none, no output gets a shape.
};

// Fails as a call with such inputs would. Here and below, `scalars` have passed
// CheckScalar.
absl::Status PlanCall(const Operator& op, absl::Span<const TracedInput> inputs,
                      const ndb_scalar* scalars, const Promotion& promotion,
                      CallPlan& plan);

// Checks valid `views`, one for each array, against the signature, and runs the
// operator. The outputs overlap nothing, and their dtypes are those of the
// call. On the CPU, an input is copied if it has another dtype or layout than
// the function needs. On a GPU that is an error, and a summed output must have
// all of "...", so that its caller is left to sum it.
absl::Status RunOperator(const Operator& op, absl::Span<const TensorView> views,
                         const ndb_scalar* scalars,
                         const RunOptions& options = {});

// RunOperator for a call that PlanCall has accepted, whose integers therefore
// only have to fit. The result is true if `kept` can repeat the call without
// checks, with the same layouts and integer scalars, on any other memory that
// is aligned for its dtype. `kept` borrows the shapes and strides.
absl::StatusOr<bool> RunPlanned(const Operator& op,
                                absl::Span<const TensorView> views,
                                const ndb_scalar* scalars,
                                FunctionArguments& kept);

// Makes output `index` of a call, which counts from the first input. The view
// must stay valid until the call has returned.
using OutputMaker = absl::FunctionRef<absl::StatusOr<TensorView>(
    size_t index, DType dtype, absl::Span<const int64_t> shape)>;

// RunOperator for a caller that has only the inputs.
absl::Status RunOperator(const Operator& op,
                         absl::Span<const TensorView> inputs,
                         const ndb_scalar* scalars, const Promotion& promotion,
                         OutputMaker make, const RunOptions& options = {});

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_OPERATORS_INTERNAL_RUN_H_
