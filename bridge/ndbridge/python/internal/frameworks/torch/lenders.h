// Memory that torch has borrowed through `from_dlpack` or `from_numpy`, or has
// lent to an ndarray. An import holds the real owner of such memory. It then
// outlives a move of the storage, and a loop of round trips builds no chain of
// owners. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_LENDERS_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_LENDERS_H_

#include <Python.h>

#include "absl/status/status.h"
#include "ndbridge/core/internal/dlpack.h"
#include "ndbridge/python/internal/frameworks/torch/holds.h"
#include "ndbridge/python/internal/release/owners.h"

namespace ndbridge::inline v1::internal {

// `held` owns the hold in `taken`. If it is certain that the storage has its
// memory from an export of ndbridge's, or from an ndarray that has itself
// borrowed it, makes `held` own what that one owns. `api` is torch's. May run
// Python code. On failure `held` is unchanged.
absl::Status HoldLenderInstead(const DLPackExchangeAPI& api,
                               const StorageHolds::Taken& taken,
                               LocalTensor& held);

// For AttachBaseHolder: holds the memory if `base` is a torch tensor.
Tensor HoldTorchBase(PyObject* base, const TensorView& view);

// This binary's entry in Member.
PyObject* KeeperOfOwnExport(const void* managed, bool legacy);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_LENDERS_H_
