// CUDA's three kinds of device, and how a device or an address finds its GPU.

#include <atomic>
#include <memory>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/device/internal/memory.h"
#include "ndbridge/device/internal/release_tasks.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/mutex.h"

#ifdef NDBRIDGE_HAS_CUDA
#include "ndbridge/cuda/internal/primary_context.h"
#endif

namespace ndbridge::inline v1::internal {
namespace {

#ifdef NDBRIDGE_HAS_CUDA

int IndexOf(const Driver& cu, Stream stream) {
  CUcontext context = nullptr;
  const bool pushed =
      !IsDefault(stream) &&
      cu.ContextOf(HandleOf(stream), &context) == CUDA_SUCCESS &&
      cu.CtxPushCurrent(context) == CUDA_SUCCESS;
  CUdevice index = 0;
  if (cu.CtxGetDevice(&index) != CUDA_SUCCESS) index = 0;
  if (pushed) cu.CtxPopCurrent(&context);
  return index;
}

absl::StatusOr<Gpu*> CudaGpuOf(Device device, Stream stream) {
  NDBRIDGE_ASSIGN_OR_RETURN(const Driver* cu, LoadDriver());
  const int index =
      device.type == DeviceType::kCuda ? device.index : IndexOf(*cu, stream);
  if (index < 0 || index >= cu->device_count) {
    return ValueError("there is no device cuda:", index, "; CUDA sees ",
                      cu->device_count);
  }
  static constinit std::atomic<Gpu*> gpus[kMaxGpus] = {};
  if (Gpu* gpu = gpus[index]) return gpu;
  KeepLoaded();
  static constinit Mutex mutex;
  const MutexLock lock(mutex);
  if (gpus[index] == nullptr) {
    auto gpu = std::make_unique<PrimaryContext>(*cu, index);
    NDBRIDGE_RETURN_IF_ERROR(gpu->Open());
    PrepareReleaseTasks(*gpu);
    gpus[index] = gpu.release();
  }
  return gpus[index].load();
}

absl::StatusOr<Device> CudaDeviceAt(const void* address) {
  NDBRIDGE_ASSIGN_OR_RETURN(const Driver* cu, LoadDriver());
  NDBRIDGE_ASSIGN_OR_RETURN(const auto found, cu->AllocationAt(address));
  return found.device;
}

#else

absl::StatusOr<Gpu*> CudaGpuOf(Device /*device*/, Stream /*stream*/) {
  return absl::UnavailableError(
      "this ndbridge was built without CUDA; build it where the CUDA Toolkit's "
      "cuda.h is found");
}

absl::StatusOr<Device> CudaDeviceAt(const void* /*address*/) {
  return CudaGpuOf({}, {}).status();
}

#endif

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
