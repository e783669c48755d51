// Allocating a GPU's memory, and pinned memory. Any thread.

#ifndef NDBRIDGE_DEVICE_INTERNAL_MEMORY_H_
#define NDBRIDGE_DEVICE_INTERNAL_MEMORY_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/device/internal/gpu.h"
#include "ndbridge/device/internal/guard.h"

namespace ndbridge::inline v1::internal {

// DeviceTable::allocate for those two kinds of memory, whatever their driver.
absl::StatusOr<Tensor> AllocateThroughGpu(Device device, DType dtype,
                                          const Dims& shape,
                                          const AllocateOptions& options,
                                          Stream stream);

// A writable tensor on `gpu` with the dense `layout`, which can be used on a
// resolved `stream`. If that is capturing, it follows stream order. Otherwise,
// without stream order, the tensor has no event until it is given to DefineNow.
absl::StatusOr<Tensor> AllocateOnGpu(Gpu& gpu, const TensorView& layout,
                                     size_t alignment, Stream stream,
                                     bool capturing);

// Says that `event` defines such a tensor, which nobody else has yet.
void DefineNow(Gpu& gpu, const Tensor& tensor, Stream stream, Event event);

// The public Pin.
absl::StatusOr<Tensor> PinInPlace(const Tensor& tensor);

// Gpu::IsPinned for the elements of a host view. False if there are none.
bool IsPinned(Gpu& gpu, const TensorView& view, bool writable);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_DEVICE_INTERNAL_MEMORY_H_
