// One call of a kernel: its arguments as tensors that meet its signature, and
// then its results. It needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_KERNELS_CALL_H_
#define NDBRIDGE_PYTHON_INTERNAL_KERNELS_CALL_H_

#include <Python.h>

#include <cstddef>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/operators/internal/signature.h"
#include "ndbridge/python/internal/numpy/arrays.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

struct KernelOperand {
  PyObject* argument = nullptr;  // Borrowed. Null for an output to be made.
  Source source;
  PyRef made;  // An output's object, if it exists before the kernel has run.
  // A written argument whose dtype is narrower than the call's. `tensor` is
  // then a wider copy, which WriteBack must store here.
  Tensor destination;
  size_t batch_rank = 0;

  Tensor& tensor() { return source.held.tensor; }
};

// `status`, as the fault of the argument for `parameter`.
NDBRIDGE_COLD absl::Status BlameArgument(const KernelParameter& parameter,
                                         const absl::Status& status);

// Fills in the operands, one for each parameter, from their arguments. Every
// shape is checked before anything is copied, and no element is written. An
// operator's inputs are not broadcast here, since running it does that.
absl::Status BeginKernelCall(const KernelSignature& signature,
                             const ndb_scalar* scalars,
                             absl::Span<KernelOperand> operands);

// Stores in each operand's `destination` what the kernel has written.
absl::Status WriteBack(const KernelSignature& signature,
                       absl::Span<KernelOperand> operands);

// The outputs and then `extra`, which may be null: None, one object, or a
// tuple.
absl::StatusOr<PyRef> FinishKernelCall(const KernelSignature& signature,
                                       absl::Span<KernelOperand> operands,
                                       Tensor extra);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_KERNELS_CALL_H_
