#include "ndbridge/cuda/allocate.h"

#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/device/internal/memory.h"
#include "ndbridge/device/internal/release_tasks.h"
#include "ndbridge/device/internal/table.h"

namespace ndbridge::inline v1 {

absl::StatusOr<Tensor> AllocateOn(Device device, DType dtype, const Dims& shape,
                                  const AllocateOptions& options,
                                  Stream stream) {
  return internal::CatchNoMemory([&] {
    return internal::AllocateOnDevice(device, dtype, shape, options, stream);
  });
}

absl::StatusOr<Tensor> Pin(const Tensor& tensor) {
  return internal::CatchNoMemory([&] { return internal::PinInPlace(tensor); });
}

void DrainCudaReleases() { internal::DrainAllReleases(); }

}  // namespace ndbridge::inline v1
