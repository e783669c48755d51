#include "ndbridge/cuda/event.h"

#include <memory>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/device/internal/guard.h"
#include "ndbridge/device/internal/order.h"
#include "ndbridge/device/internal/table.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

absl::Status NoteWork(const Tensor& tensor, Stream stream, bool writes) {
  if (!tensor) return NullTensorError();
  const Device device = tensor.view().device;
  if (!HasStreams(device))
    return ValueError(DeviceName(device), " has no CUDA streams");
  const StreamState* state = StreamState::Of(tensor);
  if (state == nullptr && (writes || !IsGuarded(tensor))) {
    return ValueError(
        "ndbridge does not keep track of this tensor's streams; wrap it with "
        "an event of RecordCudaEvent");
  }
  if (!writes && !IsGuarded(tensor)) {
    return ValueError(
        "ndbridge does not hold this tensor's memory; use the result of "
        "Conform for an ordered stream");
  }
  NoteThreadUsesDriver();
  stream = ResolveStream(stream, device);
  if (state == nullptr && stream.handle <= kPerThreadStream)
    return absl::OkStatus();
  NDBRIDGE_ASSIGN_OR_RETURN(Gpu * gpu, stream.handle > kPerThreadStream
                                           ? GpuOf({}, stream)
                                           : state->gpu_stream().gpu);
  ExtendFence(*gpu, tensor);
  if (state == nullptr) return absl::OkStatus();
  const GpuStream gpu_stream = {gpu, stream.handle};
  // Under stream order there is no fence to fall back on.
  const bool in_order = OrderOf(tensor) != nullptr;
  if (in_order && stream.handle == kPerThreadStream)
    return ValueError("a thread's default stream cannot follow stream order");
  const bool lasts = in_order || stream.ordered;
  if (writes)
    return state->NoteWrite(gpu_stream, lasts || gpu->IsCapturing(stream));
  state->NoteUse(gpu_stream, lasts);
  return absl::OkStatus();
}

}  // namespace
}  // namespace internal

absl::StatusOr<std::shared_ptr<const ReadyEvent>> RecordCudaEvent(
    Device device, Stream stream) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<internal::Event> {
    if (!internal::HasStreams(device)) {
      return internal::ValueError(DeviceName(device), " has no CUDA streams");
    }
    NDBRIDGE_ASSIGN_OR_RETURN(internal::Gpu * gpu,
                              internal::GpuOf(device, stream));
    stream = internal::ResolveStream(stream, gpu->device());
    stream.ordered &= internal::IsGpuMemory(device);
    if (stream.ordered) NDBRIDGE_RETURN_IF_ERROR(gpu->CheckStream(stream));
    NDBRIDGE_ASSIGN_OR_RETURN(
        internal::Event state,
        internal::DefinedByStream(*gpu, stream, stream.ordered));
    return state;
  });
}

Stream StreamOf(const Tensor& tensor) {
  const auto* state = tensor ? internal::StreamState::Of(tensor) : nullptr;
  if (state == nullptr) return {};
  internal::NoteThreadUsesDriver();  // It is about to launch work.
  return state->ordered() ? Stream::Ordered(state->gpu_stream().handle)
                          : Stream{state->required};
}

absl::Status RecordUse(const Tensor& tensor, Stream stream) {
  return internal::CatchNoMemory(
      [&] { return internal::NoteWork(tensor, stream, /*writes=*/false); });
}

absl::Status MarkWritten(const Tensor& tensor, Stream stream) {
  return internal::CatchNoMemory(
      [&] { return internal::NoteWork(tensor, stream, /*writes=*/true); });
}

}  // namespace ndbridge::inline v1
