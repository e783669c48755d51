// CUDA's three kinds of device.

#include "ndbridge/cuda/internal/context.h"
#include "ndbridge/device/internal/memory.h"
#include "ndbridge/device/internal/table.h"

namespace ndbridge::inline v1::internal {

constinit const DeviceTable kCudaTable = {Memory::kGpu, AllocateThroughGpu,
                                          CudaGpuOf, CudaDeviceAt};
constinit const DeviceTable kCudaHostTable = {
    Memory::kPinned, AllocateThroughGpu, CudaGpuOf, CudaDeviceAt};
constinit const DeviceTable kCudaManagedTable = {Memory::kManaged, nullptr,
                                                 CudaGpuOf, CudaDeviceAt};

}  // namespace ndbridge::inline v1::internal
