// Device and pinned memory. The driver is loaded by the first call that needs
// it. Every function may be called on any thread.

#ifndef NDBRIDGE_CUDA_ALLOCATE_H_
#define NDBRIDGE_CUDA_ALLOCATE_H_

#include "absl/status/statusor.h"
#include "ndbridge/core/device.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1 {

// Tensor::Allocate on the CPU, in pinned memory (kCudaHost) or on a GPU. GPU
// memory is usable on `stream` at once, and elsewhere after the tensor's
// ReadyEvent. Dropping the tensor never waits: its memory is freed once the
// work that the device had by then is done.
//
// Fails as Tensor::Allocate does, with InvalidArgument for another kind of
// device or a bad index, with Unavailable if there is no driver, no device or
// no CUDA in this build, and with the driver's errors.
absl::StatusOr<Tensor> AllocateOn(Device device, DType dtype, const Dims& shape,
                                  const AllocateOptions& options = {},
                                  Stream stream = {});

// Blocks until the CUDA tensors that this binary has dropped are released.
// Needed only before capturing a CUDA graph. Hold no GIL. Cannot fail.
void DrainCudaReleases();

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CUDA_ALLOCATE_H_
