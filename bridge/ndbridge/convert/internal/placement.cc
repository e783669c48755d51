#include "ndbridge/convert/internal/placement.h"

#include <cstdint>
#include <utility>

#include "ndbridge/convert/internal/engine.h"
#include "ndbridge/convert/internal/slab.h"
#include "ndbridge/convert/internal/transfer.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/device/internal/guard.h"
#include "ndbridge/device/internal/memory.h"
#include "ndbridge/device/internal/table.h"

namespace ndbridge::inline v1::internal {
namespace {

AllocateOptions OptionsFor(const TensorView& source, AllocateOptions options) {
  if (options.order == Order::kAny && !options.packed &&
      !source.HasOrder(Order::kC) && source.HasOrder(Order::kF)) {
    options.order = Order::kF;
  }
  return options;
}

// Holds a source that the driver reads on a stream, for as long as that takes.
class Reading {
 public:
  Reading(Gpu& gpu, const Tensor& source, const Placement& place)
      : gpu_(gpu), source_(source), place_(place) {}

  absl::Status Begin() {
    if (NDBRIDGE_FAULT("gpu_copy_does_not_wait")) return absl::OkStatus();
    if (OrderOf(source_) == nullptr || place_.stream.handle == kPerThreadStream)
      return ReadyOn(gpu_, place_.stream, source_, RunDirectly);
    // It ends within this call, so the stream lasts, whatever its rule.
    NDBRIDGE_ASSIGN_OR_RETURN(
        use_, UseOn(Stream::Ordered(place_.stream.handle), source_,
                    {.from_producer = place_.from_producer, .gpu = &gpu_},
                    RunDirectly));
    return absl::OkStatus();
  }

  // Whether End has work.
  bool needs_event() const { return !use_; }
  absl::Status End(const Event& done) const {
    if (NDBRIDGE_FAULT("upload_source_not_held")) return absl::OkStatus();
    NDBRIDGE_RETURN_IF_ERROR(HoldUntil(gpu_, done, source_));
    // Or the producer could write to it again before it has been read.
    const StreamState* state = StreamState::Of(source_);
    if (state == nullptr || !state->home().has_value() ||
        (!place_.from_producer && !state->CanUseHome()) ||
        NDBRIDGE_FAULT("producer_not_held_back"))
      return absl::OkStatus();
    return state->home()->gpu->MakeWait({state->home()->handle}, *done);
  }

 private:
  Gpu& gpu_;
  const Tensor& source_;
  const Placement& place_;
  Tensor use_;
};

absl::StatusOr<Tensor> CopyToGpu(const Tensor& source, const Placement& place,
                                 const Conversion& conversion) {
  const TensorView& view = source.view();
  const AllocateOptions options = OptionsFor(view, place.options);
  const Dims shape = view.shape;
  int64_t strides[kMaxRank];
  NDBRIDGE_ASSIGN_OR_RETURN(
      TensorView layout,
      DenseView(place.dtype, shape, options.order, options.packed, strides));
  layout.device = place.device;
  if (IsGpuMemory(view.device) && options.order == Order::kAny &&
      view.size() != 0 && !options.packed &&
      Info(place.dtype).storage == Info(view.dtype).storage &&
      Slab(view, view).dense() &&
      ExtentOf(view).begin == reinterpret_cast<uintptr_t>(view.data)) {
    layout.byte_strides = view.byte_strides;
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckTransfer(layout, view, conversion));
  NDBRIDGE_ASSIGN_OR_RETURN(Gpu * gpu, GpuOf(place.device));
  const Stream stream = place.stream;
  NDBRIDGE_RETURN_IF_ERROR(gpu->CheckStream(stream));
  const bool direct = IsDirect(*gpu, layout, view, conversion);
  const bool capturing = gpu->IsCapturing(stream);
  if (capturing && !direct) return NotCapturable(layout, view);
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor copy,
      AllocateOnGpu(
          *gpu, layout, options.alignment,
          NDBRIDGE_FAULT("allocated_on_default_stream") ? Stream() : stream,
          capturing));
  Reading reading(*gpu, source, place);
  NDBRIDGE_RETURN_IF_ERROR(reading.Begin());
  Event done;
  if (direct) {
    NDBRIDGE_RETURN_IF_ERROR(TransferDirectly(*gpu, copy.view(), view, stream));
  } else {
    NDBRIDGE_ASSIGN_OR_RETURN(
        done, TransferThroughHost(*gpu, copy.view(), view, conversion, stream));
  }
  // The GPU has yet to read the source. Whoever has pinned memory may write to
  // it next, and is ordered by no stream.
  const bool from_host =
      direct && view.device.host_readable() && view.size() != 0;
  const bool waits = from_host && !capturing && !place.non_blocking &&
                     !NDBRIDGE_FAULT("pinned_upload_not_awaited");
  const bool holds = direct && !capturing && !waits && reading.needs_event();
  const bool ordered = OrderOf(copy) != nullptr;
  if (done == nullptr && (waits || holds || !ordered)) {
    NDBRIDGE_ASSIGN_OR_RETURN(done, gpu->Record(stream));
  }
  if (waits) NDBRIDGE_RETURN_IF_ERROR(done->Wait());
  // A source on a GPU is not held for a graph, because that would stop its
  // framework from using the memory again within the capture.
  if (from_host && capturing)
    NDBRIDGE_RETURN_IF_ERROR(HoldForGraph(*gpu, stream, source));
  if (holds) NDBRIDGE_RETURN_IF_ERROR(reading.End(done));
  if (NDBRIDGE_FAULT("copy_recorded_on_default_stream"))
    done = *gpu->Record({});
  if (!ordered) DefineNow(*gpu, copy, stream, std::move(done));
  return copy;
}

// Returns before the elements have arrived in `copy`, which is pinned.
absl::Status StartDownload(Gpu& gpu, const Tensor& copy, const Tensor& source,
                           const Placement& place) {
  Reading reading(gpu, source, place);
  NDBRIDGE_RETURN_IF_ERROR(reading.Begin());
  NDBRIDGE_RETURN_IF_ERROR(
      TransferDirectly(gpu, copy.view(), source.view(), place.stream));
  NDBRIDGE_ASSIGN_OR_RETURN(const Event done, gpu.Record(place.stream));
  TensorAccess::Get(copy)->ready = done;
  return reading.needs_event() ? reading.End(done) : absl::OkStatus();
}

absl::StatusOr<Tensor> CopyToHost(const Tensor& source, const Placement& place,
                                  const Conversion& conversion, Waiter waiter) {
  const TensorView& view = source.view();
  const bool download = !view.device.host_readable();
  const bool pinned = download && place.non_blocking && !place.options.shared;
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor copy,
      AllocateOnDevice(pinned ? Device{DeviceType::kCudaHost} : place.device,
                       place.dtype, view.shape,
                       OptionsFor(view, place.options)));
  if (!download) {
    NDBRIDGE_RETURN_IF_ERROR(AwaitReady(source, waiter));
    NDBRIDGE_RETURN_IF_ERROR(RunCopy(copy.view(), view, conversion, waiter));
    return copy;
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckTransfer(copy.view(), view, conversion));
  NDBRIDGE_ASSIGN_OR_RETURN(Gpu * gpu, GpuOf(view.device));
  NDBRIDGE_RETURN_IF_ERROR(gpu->CheckStream(place.stream));
  if (gpu->IsCapturing(place.stream)) return NotCapturable(copy.view(), view);
  if (pinned && DriverCanCopy(copy.view(), view, conversion)) {
    NDBRIDGE_RETURN_IF_ERROR(StartDownload(*gpu, copy, source, place));
    return copy;
  }
  if (!NDBRIDGE_FAULT("download_ignores_the_producer")) {
    NDBRIDGE_RETURN_IF_ERROR(AwaitReady(source, waiter));
  }
  NDBRIDGE_RETURN_IF_ERROR(
      Transfer(*gpu, copy.view(), view, conversion, place.stream));
  return copy;
}

}  // namespace

absl::StatusOr<Tensor> PlaceCopy(const Tensor& source, const Placement& place,
                                 const Conversion& conversion, Waiter waiter) {
  const TensorView& view = source.view();
  if (place.device == Device{} && view.device.host_readable()) {
    return CopyToHost(source, place, conversion, waiter);
  }
  const auto cannot = [&] {
    return absl::StrCat("cannot copy ", Summary(view), " from ",
                        DeviceName(view.device), " to ",
                        DeviceName(place.device));
  };
  const bool to_gpu = IsGpuMemory(place.device);
  if ((!view.device.host_readable() && !IsGpuMemory(view.device)) ||
      !CanAllocateOn(place.device)) {
    return BufferError(cannot());
  }
  absl::StatusOr<Tensor> copy;
  const absl::Status status = waiter([&] {
    copy = to_gpu ? CopyToGpu(source, place, conversion)
                  : CopyToHost(source, place, conversion, RunDirectly);
    return copy.status();
  });
  if (absl::IsUnavailable(status)) return WithContext(status, cannot());
  return copy;
}

}  // namespace ndbridge::inline v1::internal
