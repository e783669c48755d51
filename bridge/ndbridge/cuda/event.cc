#include "ndbridge/cuda/event.h"

#include <memory>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/device/internal/gpu.h"
#include "ndbridge/device/internal/table.h"

namespace ndbridge::inline v1 {

absl::StatusOr<std::shared_ptr<const ReadyEvent>> RecordCudaEvent(
    Device device, Stream stream) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<internal::Event> {
    if (!internal::HasStreams(device)) {
      return internal::ValueError(DeviceName(device), " has no CUDA streams");
    }
    NDBRIDGE_ASSIGN_OR_RETURN(internal::Gpu * gpu,
                              internal::GpuOf(device, stream));
    return gpu->Record(stream);
  });
}

}  // namespace ndbridge::inline v1
