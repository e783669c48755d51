#ifndef NDBRIDGE_CUDA_INTERNAL_ALLOCATE_H_
#define NDBRIDGE_CUDA_INTERNAL_ALLOCATE_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/cuda/internal/gpu.h"

namespace ndbridge::inline v1::internal {

// A writable tensor on `gpu` with the dense `layout`. It has no event yet.
absl::StatusOr<Tensor> AllocateOnGpu(Gpu& gpu, const TensorView& layout,
                                     size_t alignment, Stream stream);

// Whether the driver says that both ends of a host view are pinned.
bool IsPinned(const TensorView& view);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CUDA_INTERNAL_ALLOCATE_H_
