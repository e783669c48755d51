// The dtypes and layouts that one call of a kernel needs of its arguments.
// Any thread.

#ifndef NDBRIDGE_OPERATORS_INTERNAL_ARGUMENTS_H_
#define NDBRIDGE_OPERATORS_INTERNAL_ARGUMENTS_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "ndbridge/convert/internal/promotion.h"
#include "ndbridge/operators/internal/signature.h"

namespace ndbridge::inline v1::internal {

// Stores a dtype for each parameter. `given` describes each argument, or has
// nothing for an output that is yet to be made. Values that the framework lets
// adapt are marked as guessed. An argument that no dtype fits is no error here,
// since converting it gives a better one.
absl::Status ChooseDTypes(absl::Span<const KernelParameter> parameters,
                          absl::Span<std::optional<Values>> given,
                          const Promotion& promotion, DType* dtypes);

// What to require of an argument, in a call where its parameter has `dtype`.
Require RequireAs(const KernelParameter& parameter, DType dtype,
                  const TensorView& view);

// Whether the items of `view` lie as a parameter with `items` requires.
bool ItemsHaveTheirOrder(const KernelParameter& parameter,
                         const TensorView& view);

// `status`, as the fault of that argument.
absl::Status InArgument(const std::string& name, const absl::Status& status);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_OPERATORS_INTERNAL_ARGUMENTS_H_
