// Tensors that own torch's memory. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_MEMORY_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_MEMORY_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/internal/frameworks/torch/holds.h"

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

// The object in a tensor from that function, borrowed. Otherwise null.
PyObject* NewTorchTensorIn(TensorRep* rep);

// Makes such a tensor hold the memory of `storage`, which is its object's.
// Returns false, with an exception set, if it cannot.
bool HoldStorageIn(TensorRep* rep, PyObject* storage);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_MEMORY_H_
