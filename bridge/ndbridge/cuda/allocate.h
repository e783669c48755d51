// Allocating GPU memory and pinned CPU memory. The first call that needs the
// CUDA driver loads it. Every function may be called on any thread.

#ifndef NDBRIDGE_CUDA_ALLOCATE_H_
#define NDBRIDGE_CUDA_ALLOCATE_H_

#include "absl/status/statusor.h"
#include "ndbridge/core/device.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1 {

// Like Tensor::Allocate, but on `device`: the CPU, pinned memory (kCudaHost) or
// a GPU. Work on `stream` may use GPU memory at once, and anything else must
// call Wait() first. Dropping the tensor never blocks. Its memory is reused
// when the rule that `stream` chooses allows (see Stream).
//
// Fails as Tensor::Allocate does, and with InvalidArgument for another kind of
// device or a bad index. Fails with Unavailable if there is no driver, no
// device, or no CUDA support in this build. Also returns the driver's errors.
absl::StatusOr<Tensor> AllocateOn(Device device, DType dtype, const Dims& shape,
                                  const AllocateOptions& options = {},
                                  Stream stream = {});

// Pins the memory of `tensor` where it is, so that a GPU can read and write it
// directly, and returns a pinned tensor over the same elements. The memory
// stays pinned until the result has been released. Pinning is slow, so do it
// once, for a buffer that you use often.
//
// Fails with InvalidArgument unless `tensor` holds numbers on the CPU, if only
// a part of its memory is pinned already, or if it is writable and has been
// pinned as read-only. Otherwise fails as AllocateOn does.
absl::StatusOr<Tensor> Pin(const Tensor& tensor);

// Blocks until the CUDA tensors that any module has dropped have been released,
// and their owners too, except for those that a CUDA graph or its capture still
// needs. A Python owner's release takes the GIL, so no thread may hold the GIL
// while it waits for this call. Inside a release, the call does not wait for
// that release. It cannot fail.
void DrainCudaReleases();

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CUDA_ALLOCATE_H_
