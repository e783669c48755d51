// context.h, for a build that has no CUDA headers.

#ifndef NDBRIDGE_HAS_CUDA

#include "ndbridge/cuda/internal/lookup.h"

namespace ndbridge::inline v1::internal {

absl::StatusOr<Gpu*> CudaGpuOf(Device /*device*/, Stream /*stream*/) {
  return absl::UnavailableError(
      "this ndbridge was built without CUDA; build it where the CUDA Toolkit's "
      "cuda.h is found");
}

absl::StatusOr<Device> CudaDeviceAt(const void* /*address*/) {
  return CudaGpuOf({}, {}).status();
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_HAS_CUDA
