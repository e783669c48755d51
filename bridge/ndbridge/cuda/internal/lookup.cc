#ifdef NDBRIDGE_HAS_CUDA

#include "ndbridge/cuda/internal/lookup.h"

#include <atomic>
#include <memory>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/cuda/internal/driver.h"
#include "ndbridge/cuda/internal/primary_context.h"
#include "ndbridge/device/internal/release_tasks.h"
#include "ndbridge/platform/internal/mutex.h"

namespace ndbridge::inline v1::internal {
namespace {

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

}  // namespace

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

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_HAS_CUDA
