#include "ndbridge/convert/copy.h"

#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/convert/internal/copy.h"
#include "ndbridge/convert/internal/engine.h"
#include "ndbridge/convert/internal/transfer.h"
#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/overlap.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/device/internal/table.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

absl::Status CheckOperands(const TensorView& destination,
                           const TensorView& source) {
  if (destination.shape != source.shape) {
    return ValueError("cannot copy ", Summary(source), " into ",
                      Summary(destination));
  }
  if ((!destination.device.host_readable() || !source.device.host_readable()) &&
      !IsTransfer(destination.device, source.device)) {
    return BufferError("cannot copy from ", DeviceName(source.device), " to ",
                       DeviceName(destination.device));
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckUnscaled(source, "a copy of its elements"));
  if (destination.scaled) {
    return TypeError(
        "the destination has a scale, so quantize the values with it, or copy "
        "stored values into its stored()");
  }
  if (destination.dtype == DType::kString) {
    return TypeError("a string tensor cannot be written to");
  }
  if (!destination.writable) {
    return ValueError("the destination, ", Summary(destination),
                      ", is read-only");
  }
  if (OverlapsItself(destination)) {
    return ValueError("the destination repeats its elements: it is ",
                      Summary(destination), " with strides ",
                      FormatDims(destination.byte_strides));
  }
  return absl::OkStatus();
}

// `stream` belongs to `device`, which is the GPU that does the copy.
absl::Status TransferAndWait(Device device, const TensorView& destination,
                             const TensorView& source,
                             const Conversion& conversion, Stream stream) {
  NDBRIDGE_RETURN_IF_ERROR(CheckTransfer(destination, source, conversion));
  NDBRIDGE_ASSIGN_OR_RETURN(Gpu * gpu, GpuOf(device));
  NDBRIDGE_RETURN_IF_ERROR(gpu->CheckStream(stream));
  const bool returns_at_once = stream.ordered &&
                               IsGpuMemory(destination.device) &&
                               IsGpuMemory(source.device);
  if (!returns_at_once && gpu->IsCapturing(stream))
    return NotCapturable(destination, source);
  if (destination.device == source.device && Overlap(destination, source)) {
    return BufferError("the source and the destination overlap on ",
                       DeviceName(source.device));
  }
  if (CanOverflow(source.dtype, destination.dtype)) {
    Conversion trial = conversion;
    trial.dry_run = true;
    NDBRIDGE_RETURN_IF_ERROR(
        source.device.host_readable()
            ? RunCopy(destination, source, trial, RunDirectly)
            : Transfer(*gpu, destination, source, trial, stream));
  }
  absl::Status status = Transfer(*gpu, destination, source, conversion, stream);
  // After a failure too: the views are only borrowed.
  if (!destination.device.host_readable() && !returns_at_once &&
      !NDBRIDGE_FAULT("copy_into_not_awaited")) {
    status.Update(AwaitStream(*gpu, stream));
  }
  return status;
}

}  // namespace

absl::Status CopyIntoView(const TensorView& destination,
                          const TensorView& source, Conversion conversion,
                          Waiter waiter, Stream stream) {
  NDBRIDGE_RETURN_IF_ERROR(CheckOperands(destination, source));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckCast(source.dtype, destination.dtype, conversion.round));
  if (IsTransfer(destination.device, source.device)) {
    const Device gpu =
        IsGpuMemory(destination.device) ? destination.device : source.device;
    stream = ResolveStream(stream, gpu);
    NDBRIDGE_RETURN_IF_ERROR(waiter([&] {
      return TransferAndWait(gpu, destination, source, conversion, stream);
    }));
  } else if (Intersect(ExtentOf(destination), ExtentOf(source))) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Tensor staged,
        Tensor::Allocate(destination.dtype, destination.shape,
                         {.packed = destination.packed}));
    NDBRIDGE_RETURN_IF_ERROR(
        RunCopy(staged.view(), source, conversion, waiter));
    NDBRIDGE_RETURN_IF_ERROR(RunCopy(destination, staged.view(), {}, waiter));
  } else {
    if (CanOverflow(source.dtype, destination.dtype)) {
      Conversion trial = conversion;
      trial.dry_run = true;
      NDBRIDGE_RETURN_IF_ERROR(RunCopy(destination, source, trial, waiter));
    }
    conversion.may_stream = true;
    NDBRIDGE_RETURN_IF_ERROR(RunCopy(destination, source, conversion, waiter));
  }
  CountCopy(destination.nbytes());
  return absl::OkStatus();
}

}  // namespace internal

absl::Status CopyInto(const TensorView& destination, const TensorView& source,
                      CopyOptions options) {
  return internal::CatchNoMemory([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckView(destination));
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckView(source));
    return internal::CopyIntoView(
        destination, source,
        {.saturate = options.saturate, .round = options.round},
        internal::RunDirectly, options.stream);
  });
}

}  // namespace ndbridge::inline v1
