// For a runtime's results that a CUDA stream is still computing.

#ifndef NDBRIDGE_CUDA_EVENT_H_
#define NDBRIDGE_CUDA_EVENT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "ndbridge/core/device.h"
#include "ndbridge/core/ready_event.h"

namespace ndbridge::inline v1 {

// An event for TensorSpec::ready, which completes with the work that `stream`
// has now. It may outlive the stream. Any thread. Fails with InvalidArgument
// unless `device` is a GPU, and otherwise as AllocateOn does.
absl::StatusOr<std::shared_ptr<const ReadyEvent>> RecordCudaEvent(
    Device device, Stream stream);

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CUDA_EVENT_H_
