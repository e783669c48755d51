#include "ndbridge/convert/internal/placement.h"

#include <cstdint>
#include <utility>

#include "ndbridge/convert/internal/engine.h"
#include "ndbridge/convert/internal/slab.h"
#include "ndbridge/convert/internal/transfer.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/device/internal/fence.h"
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
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor copy, AllocateOnGpu(*gpu, layout, options.alignment,
                                 NDBRIDGE_FAULT("allocated_on_default_stream")
                                     ? Stream()
                                     : place.stream));
  if (!NDBRIDGE_FAULT("gpu_copy_does_not_wait")) {
    NDBRIDGE_RETURN_IF_ERROR(
        HasStreamEvent(source)
            ? gpu->MakeWait(place.stream, *TensorAccess::Get(source)->ready)
            : source.Wait());
  }
  Tensor hold;  // Dropped below, and so released after the transfer.
  if (ReadsLater(copy.view(), view, conversion) &&
      !NDBRIDGE_FAULT("upload_source_not_held")) {
    NDBRIDGE_ASSIGN_OR_RETURN(hold, HoldFor(*gpu, source));
  }
  NDBRIDGE_RETURN_IF_ERROR(
      Transfer(*gpu, copy.view(), view, conversion, place.stream));
  NDBRIDGE_ASSIGN_OR_RETURN(
      TensorAccess::Get(copy)->ready,
      gpu->Record(NDBRIDGE_FAULT("copy_recorded_on_default_stream")
                      ? Stream()
                      : place.stream));
  return copy;
}

absl::StatusOr<Tensor> CopyToHost(const Tensor& source, const Placement& place,
                                  const Conversion& conversion, Waiter waiter) {
  const TensorView& view = source.view();
  if (!NDBRIDGE_FAULT("download_ignores_the_producer")) {
    NDBRIDGE_RETURN_IF_ERROR(AwaitReady(source, waiter));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor copy, AllocateOnDevice(place.device, place.dtype, view.shape,
                                    OptionsFor(view, place.options)));
  if (view.device.host_readable()) {
    NDBRIDGE_RETURN_IF_ERROR(RunCopy(copy.view(), view, conversion, waiter));
    return copy;
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckTransfer(copy.view(), view, conversion));
  NDBRIDGE_ASSIGN_OR_RETURN(Gpu * gpu, GpuOf(view.device));
  NDBRIDGE_RETURN_IF_ERROR(gpu->CheckStream(place.stream));
  NDBRIDGE_RETURN_IF_ERROR(
      Transfer(*gpu, copy.view(), view, conversion, place.stream));
  return copy;
}

}  // namespace

absl::Status ReadyOn(Stream stream, const Tensor& tensor, Waiter waiter) {
  if (!HasStreamEvent(tensor)) return AwaitReady(tensor, waiter);
  NDBRIDGE_ASSIGN_OR_RETURN(Gpu * gpu, GpuOf(tensor.view().device));
  return gpu->MakeWait(stream, *TensorAccess::Get(tensor)->ready);
}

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
