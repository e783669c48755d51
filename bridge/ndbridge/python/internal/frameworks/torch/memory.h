// Tensors that own torch's memory. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_MEMORY_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_MEMORY_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/core/internal/dlpack.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/internal/frameworks/torch/holds.h"
#include "ndbridge/python/internal/release/owners.h"

namespace ndbridge::inline v1::internal {

// Finds the process's StorageHolds. Call it before the rest. Returns whether
// there are any.
absl::StatusOr<bool> PrepareTorchMemory();

// Sets `tensor` to one over `view`, which lies in `storage`, and `taken` as
// StorageHolds does. After kUnsupported the tensor holds only the storage,
// which may free the memory. After kFailed it is null.
StorageHolds::Outcome WrapStorage(PyObject* storage, const TensorView& view,
                                  Tensor& tensor, StorageHolds::Taken& taken);

// A tensor over `view` of `object`, a new torch tensor that no Python code can
// reach, so that a reference to it is enough. Null if memory ran out.
Tensor WrapNewTorchTensor(PyObject* object, const TensorView& view);

// For such a tensor that outlives the moment when Python gets `object`, which
// could then be resized or given another storage. Otherwise it does nothing.
void HoldStorageInstead(TensorRep* rep, PyObject* object);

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

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_MEMORY_H_
