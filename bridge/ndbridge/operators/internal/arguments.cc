#include "ndbridge/operators/internal/arguments.h"

#include <cstddef>
#include <optional>
#include <string>

#include "absl/container/inlined_vector.h"
#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/convert/internal/plan.h"
#include "ndbridge/convert/internal/runs.h"
#include "ndbridge/core/internal/errors.h"

namespace ndbridge::inline v1::internal {
namespace {

// For parameter `i`, which is the first that shares its set of dtypes.
DType ChooseFromSet(absl::Span<const KernelParameter> parameters, size_t i,
                    absl::Span<std::optional<Values>> given,
                    const Promotion& promotion, const DType* chosen) {
  const KernelParameter& own = parameters[i];
  const DTypeSet set = own.require.dtypes;
  absl::InlinedVector<Values, kMaxOperands> read;
  absl::InlinedVector<Values, kMaxOperands + 1> to_hold;
  for (size_t k = i; k < parameters.size(); ++k) {
    const KernelParameter& other = parameters[k];
    std::optional<Values>& values = given[k];
    if (!own.SharesDType(other) || !values.has_value()) continue;
    // Its integers may go to an unsigned type, if their values fit.
    if (IsWeak(values->held, promotion) && !other.require.writable)
      values->guessed = true;
    if (!other.output) read.push_back(*values);
    if (other.require.writable && set.contains(values->dtype))
      to_hold.push_back({values->dtype});
  }
  // Python's integers are checked one by one, so they need no wider type.
  if (!to_hold.empty() && IsInteger(to_hold[0].dtype)) {
    for (Values& values : read) {
      if (values.guessed && IsInteger(values.dtype)) values = to_hold[0];
    }
  }
  if (read.empty() && to_hold.empty() && i != 0) read.push_back({chosen[0]});
  if (const std::optional<DType> promoted =
          read.empty() ? std::nullopt : PromoteInto(set, promotion, read)) {
    to_hold.push_back({*promoted});
  }
  std::optional<DType> dtype = ChooseDType(set, to_hold);
  if (!dtype.has_value()) dtype = ChooseDType(set, {});
  return dtype.value_or(DType::kBool);
}

}  // namespace

absl::Status ChooseDTypes(absl::Span<const KernelParameter> parameters,
                          absl::Span<std::optional<Values>> given,
                          const Promotion& promotion, DType* dtypes) {
  for (size_t i = 0; i < parameters.size(); ++i) {
    const KernelParameter& own = parameters[i];
    const std::optional<Values>& values = given[i];
    size_t leader = 0;
    while (!own.SharesDType(parameters[leader])) ++leader;
    if (own.require.dtype.has_value()) {
      dtypes[i] = *own.require.dtype;
    } else if (leader != i) {
      dtypes[i] = dtypes[leader];
    } else if (!own.require.dtypes.empty()) {
      // An array that shares its dtype with no other is converted as any
      // import.
      dtypes[i] =
          ChooseFromSet(parameters, i, given,
                        own.common_dtype ? promotion : Promotion(), dtypes);
    } else if (values.has_value() || i != 0) {
      dtypes[i] = values.has_value() ? values->dtype : dtypes[own.like];
    } else {
      return InArgument(own.name, ValueError("nothing gives its dtype"));
    }
  }
  return absl::OkStatus();
}

Require RequireAs(const KernelParameter& parameter, DType dtype,
                  const TensorView& view) {
  Require require = parameter.require;
  // Where the set itself is the obstacle, the error names all of it.
  if (require.dtypes.contains(view.dtype) ||
      (view.scaled && !require.dtypes.empty()) ||
      (!require.writable && ChooseDType(require.dtypes, {{view.dtype}}))) {
    require.dtype = dtype;
  }
  // A copy is in C order anyway.
  if (parameter.items && ItemsHaveTheirOrder(parameter, view))
    require.order = Order::kAny;
  return require;
}

bool ItemsHaveTheirOrder(const KernelParameter& parameter,
                         const TensorView& view) {
  TensorView item = view;
  item.shape = item.shape.last(parameter.dimensions.size());
  item.byte_strides = item.byte_strides.last(parameter.dimensions.size());
  return view.size() == 0 || HasRequiredOrder(item, parameter.require);
}

absl::Status InArgument(const std::string& name, const absl::Status& status) {
  return WithContext(status, "argument '" + name + "'");
}

}  // namespace ndbridge::inline v1::internal
