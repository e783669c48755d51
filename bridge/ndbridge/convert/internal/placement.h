// Making a tensor's copy in the right kind of memory, and in the right order
// with the work that defines it.

#ifndef NDBRIDGE_CONVERT_INTERNAL_PLACEMENT_H_
#define NDBRIDGE_CONVERT_INTERNAL_PLACEMENT_H_

#include "absl/status/statusor.h"
#include "ndbridge/convert/internal/converter.h"
#include "ndbridge/convert/internal/waiter.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/device/internal/table.h"

namespace ndbridge::inline v1::internal {

// Tensor::Wait, through `waiter` if there is an event.
inline absl::Status AwaitReady(const Tensor& tensor, Waiter waiter) {
  if (TensorAccess::Get(tensor)->ready == nullptr) return absl::OkStatus();
  return waiter([&] { return tensor.Wait(); });
}

// Whether a stream can wait for the tensor in the host's place.
inline bool HasStreamEvent(const Tensor& tensor) {
  const TensorRep& rep = *TensorAccess::Get(tensor);
  return rep.ready != nullptr && IsGpuMemory(rep.view.device) &&
         rep.ready->cuda_event() != nullptr;
}

// Makes `stream` wait for the tensor, or where it cannot, the host.
absl::Status ReadyOn(Stream stream, const Tensor& tensor, Waiter waiter);

struct Placement {
  Device device;
  DType dtype;
  // Here Order::kAny keeps the layout of a dense source that stays on a GPU.
  AllocateOptions options;
  Stream stream;
};

// A new tensor with the values of `source`, which holds no strings. One on a
// GPU is defined on the stream, and has an event.
absl::StatusOr<Tensor> PlaceCopy(const Tensor& source, const Placement& place,
                                 const Conversion& conversion, Waiter waiter);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_PLACEMENT_H_
