// torch's tracers, which record what is done to a tensor to build a graph or to
// differentiate. They cannot see what native code computes, so they would take
// its result for a constant. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_TRACERS_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_TRACERS_H_

#include <Python.h>

#include "absl/status/statusor.h"

namespace ndbridge::inline v1::internal {

// Whether `object` is a torch tensor, of any subclass.
bool BelongsToTorch(PyObject* object);

// Whether both of the next two checks would certainly pass. It usually takes a
// few nanoseconds. torch must be loaded, as for those.
absl::StatusOr<bool> TorchRecordsNothing();

// The same, if no transform such as vmap or torch.func.grad is running either.
absl::StatusOr<bool> TorchTransformsNothing();

// Fails while torch traces a graph on this thread, or if the torch tensor
// `tensor` has a tangent.
absl::Status CheckNotTracedByTorch(PyObject* tensor);

// Fails under any TorchDispatchMode, which expects to see every operation.
absl::Status CheckNoDispatchMode();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_TRACERS_H_
