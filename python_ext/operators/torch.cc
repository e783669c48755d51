// Operators as kernels of torch's dispatcher.

#include "python_ext/arguments.h"
#include "python_ext/operators/frameworks.h"

namespace ndbridge::python_ext {

PyMethodDef torch_operator_functions[] = {{}};

absl::StatusOr<bool> TorchNeedNotSee(
    absl::Span<const ndb_operand> /*operands*/) {
  return false;
}

const internal::RunOptions& OptionsInTorch() {
  static constexpr internal::RunOptions kOptions = {.waiter = WithoutGil};
  return kOptions;
}

}  // namespace ndbridge::python_ext
