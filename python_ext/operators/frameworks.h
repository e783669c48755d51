// What each framework's file in this folder offers to the rest. Everything
// needs the GIL.

#ifndef PYTHON_EXT_OPERATORS_FRAMEWORKS_H_
#define PYTHON_EXT_OPERATORS_FRAMEWORKS_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/operators/internal/pieces.h"

namespace ndbridge::python_ext {

// The module's functions that register operators with each framework.
extern PyMethodDef torch_operator_functions[];
extern PyMethodDef xla_operator_functions[];
extern PyMethodDef tensorflow_operator_functions[];

// Whether a call with these arguments, of which at least one is torch's, can
// run at once because nothing in torch has to see it. An output that was left
// out is null.
absl::StatusOr<bool> TorchNeedNotSee(absl::Span<const ndb_operand> operands);

// The options of such a call, which shares torch's threads.
const internal::RunOptions& OptionsInTorch();

}  // namespace ndbridge::python_ext

#endif  // PYTHON_EXT_OPERATORS_FRAMEWORKS_H_
