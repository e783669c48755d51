// CUDA's side of a DeviceTable. Any thread.

#ifndef NDBRIDGE_CUDA_INTERNAL_LOOKUP_H_
#define NDBRIDGE_CUDA_INTERNAL_LOOKUP_H_

#include "absl/status/statusor.h"
#include "ndbridge/core/device.h"
#include "ndbridge/device/internal/gpu.h"

namespace ndbridge::inline v1::internal {

// As GpuOf and DeviceAt. In a build without CUDA's headers, both fail with
// Unavailable.
absl::StatusOr<Gpu*> CudaGpuOf(Device device, Stream stream);
absl::StatusOr<Device> CudaDeviceAt(const void* address);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CUDA_INTERNAL_LOOKUP_H_
