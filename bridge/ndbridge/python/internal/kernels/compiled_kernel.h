// The two ends of a call of a kernel or an operator, as `begin_call` and
// `end_call` in c_api.h describe them. Threads may share the object. Its
// methods take the GIL if the thread does not hold it.

#ifndef NDBRIDGE_PYTHON_INTERNAL_KERNELS_COMPILED_KERNEL_H_
#define NDBRIDGE_PYTHON_INTERNAL_KERNELS_COMPILED_KERNEL_H_

#include <Python.h>

#include <cstddef>

#include "absl/status/status.h"
#include "ndbridge/c_api.h"
#include "ndbridge/operators/internal/signature.h"
#include "ndbridge/python/internal/kernels/plain_call.h"

namespace ndbridge::inline v1::internal {

class CompiledKernel {
 public:
  explicit CompiledKernel(KernelSignature signature);
  CompiledKernel(const CompiledKernel&) = delete;

  // `scalars` is null unless the signature has some.
  absl::Status Begin(ndb_operand* operands, const ndb_scalar* scalars) const;
  absl::Status End(ndb_operand* operands, const Tensor& extra,
                   PyObject** result) const;

 private:
  absl::Status BeginAny(ndb_operand* given, const ndb_scalar* scalars) const;
  absl::Status EndAny(ndb_operand* given, const Tensor& extra,
                      PyObject** result) const;

  KernelSignature signature_;
  PlainCalls plain_;
  size_t count_;
  bool one_output_;  // Whether it writes to one array, which is an output.
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_KERNELS_COMPILED_KERNEL_H_
