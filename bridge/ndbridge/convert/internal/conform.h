// Conform, for sources that a Tensor alone does not describe.

#ifndef NDBRIDGE_CONVERT_INTERNAL_CONFORM_H_
#define NDBRIDGE_CONVERT_INTERNAL_CONFORM_H_

#include "absl/status/statusor.h"
#include "ndbridge/convert/internal/plan.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/internal/waiter.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/device/internal/order.h"  // IWYU pragma: export

namespace ndbridge::inline v1::internal {

// Makes a Plan, and carries it out.
absl::StatusOr<Tensor> ConformSource(const Tensor& tensor,
                                     const Require& require,
                                     const SourceFacts& facts, Waiter waiter);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_CONFORM_H_
