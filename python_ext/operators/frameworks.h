// What each framework's file in this folder offers to the rest. Everything
// needs the GIL.

#ifndef PYTHON_EXT_OPERATORS_FRAMEWORKS_H_
#define PYTHON_EXT_OPERATORS_FRAMEWORKS_H_

#include <Python.h>

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/operators/internal/pieces.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::python_ext {

// The module's functions that register operators with each framework.
extern PyMethodDef torch_operator_functions[];
extern PyMethodDef xla_operator_functions[];
extern PyMethodDef tensorflow_operator_functions[];

// What in torch has to see a call with these arguments, of which at least one
// is torch's, provided that they are on the CPU. An output that was left out is
// null.
enum class SeenInTorch : uint8_t { kByNothing, kByAutograd, kByAll };
absl::StatusOr<SeenInTorch> WhoSeesInTorch(
    absl::Span<const ndb_operand> operands);

// Whether they are, after WhoSeesInTorch has given less than kByAll.
absl::StatusOr<bool> AreOnTorchsCpu(absl::Span<const ndb_operand> operands);

// Tells autograd that the Operator `op` made `result`, and returns that.
absl::StatusOr<PyRef> RecordInTorch(PyObject* result, PyObject* op,
                                    PyObject* scalars,
                                    absl::Span<const ndb_operand> inputs);

// The options of a call on torch's tensors, which shares torch's threads.
const internal::RunOptions& OptionsInTorch();

}  // namespace ndbridge::python_ext

#endif  // PYTHON_EXT_OPERATORS_FRAMEWORKS_H_
