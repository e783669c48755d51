// Allocating a GPU's memory, and pinned memory. Any thread.

#ifndef NDBRIDGE_DEVICE_INTERNAL_MEMORY_H_
#define NDBRIDGE_DEVICE_INTERNAL_MEMORY_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/device/internal/gpu.h"

namespace ndbridge::inline v1::internal {

// DeviceTable::allocate for those two kinds of memory, whatever their driver.
absl::StatusOr<Tensor> AllocateThroughGpu(Device device, DType dtype,
                                          const Dims& shape,
                                          const AllocateOptions& options,
                                          Stream stream);

// A writable tensor on `gpu` with the dense `layout`. It has no event yet.
absl::StatusOr<Tensor> AllocateOnGpu(Gpu& gpu, const TensorView& layout,
                                     size_t alignment, Stream stream);

// Whether the driver says that both ends of a host view are pinned.
bool IsPinned(const TensorView& view);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_DEVICE_INTERNAL_MEMORY_H_
