// CUDA's three kinds of device.

#include "ndbridge/cuda/internal/lookup.h"
#include "ndbridge/device/internal/memory.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/platform/internal/libraries.h"

namespace ndbridge::inline v1::internal {
namespace {

bool HasNvidiasDriver() {
  static const bool installed = LoadSymbol(kCudaDriverFile, "cuInit").ok();
  return installed;
}

}  // namespace

constinit const DeviceTable kCudaTable = {Memory::kGpu, AllocateThroughGpu,
                                          CudaGpuOf, CudaDeviceAt,
                                          HasNvidiasDriver};
constinit const DeviceTable kCudaHostTable = {
    Memory::kPinned, AllocateThroughGpu, CudaGpuOf, CudaDeviceAt};
constinit const DeviceTable kCudaManagedTable = {
    Memory::kManaged, nullptr, CudaGpuOf, CudaDeviceAt, HasNvidiasDriver};

}  // namespace ndbridge::inline v1::internal
