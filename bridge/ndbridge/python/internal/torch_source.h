// Importing torch's tensors. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_TORCH_SOURCE_H_
#define NDBRIDGE_PYTHON_INTERNAL_TORCH_SOURCE_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/core/internal/dlpack.h"
#include "ndbridge/python/internal/sources.h"

namespace ndbridge::inline v1::internal {

// Attributes of torch.Tensor, kept for ever.
struct TorchMethods;
absl::StatusOr<const TorchMethods*> FindTorchMethods();

// A tensor that owns the storage of `object`, after the checks that torch's
// exchange table skips. The table's own export would hold only the tensor,
// whose storage `module.half()` or `.data = other` replaces and frees.
absl::StatusOr<Source> OpenTorchTensor(PyObject* object,
                                       const DLPackExchangeAPI& api,
                                       const TorchMethods& torch);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_TORCH_SOURCE_H_
