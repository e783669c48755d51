// The stable C functions of libtorch that operators use, and the kernel that
// torch's dispatcher calls.

#ifndef PYTHON_EXT_OPERATORS_TORCH_SHIM_H_
#define PYTHON_EXT_OPERATORS_TORCH_SHIM_H_

#include <Python.h>

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/operators/internal/operator.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::python_ext::torch_shim {

// Finds the functions, given an address in torch's Python library. Call it
// before the rest. Any thread.
void Find(const void* address);

// These two are torch's threads, or ours if torch does not lend them.
int ThreadCount();
void ParallelFor(int64_t count, int threads,
                 absl::FunctionRef<void(int64_t)> task);

// Makes `op` the CPU's kernel of the torch op "ndbridge::`name`", whose
// arguments must be the input arrays, the scalars, and `op.id`. Returns false
// if torch lacks the means.
bool AddKernel(const internal::Operator& op, const char* name);

// Runs that kernel on plain tensors, if the call is the usual one on the CPU,
// and so short that it keeps the GIL. Nothing then has to hold the tensors'
// memory. Returns null for any other call. It needs the GIL.
absl::StatusOr<PyRef> RunIfSmall(const internal::Operator& op,
                                 absl::Span<const ndb_operand> inputs,
                                 const ndb_scalar* scalars);

}  // namespace ndbridge::python_ext::torch_shim

#endif  // PYTHON_EXT_OPERATORS_TORCH_SHIM_H_
