#include "ndbridge/embed/function.h"

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1 {

absl::StatusOr<Value> Function::Call(absl::Span<const Value> arguments) const {
  static constexpr CallOptions kUnlimited = {};
  return CallWith(arguments, kUnlimited);
}

absl::StatusOr<Value> Function::CallWith(absl::Span<const Value> arguments,
                                         const CallOptions& options) const {
  if (rep_ == nullptr)
    return internal::ValueError("the Function was moved from");
  return internal::CatchNoMemory(
      [&] { return rep_->Call(arguments, options); });
}

}  // namespace ndbridge::inline v1
