// Carries out a Plan. A copy is made in the right kind of memory, and in the
// right order with the work that defines its source.

#include "ndbridge/convert/conform.h"

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/convert/internal/engine.h"
#include "ndbridge/convert/internal/slab.h"
#include "ndbridge/convert/internal/transfer.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/booleans.h"
#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/device/internal/guard.h"
#include "ndbridge/device/internal/memory.h"
#include "ndbridge/device/internal/order.h"
#include "ndbridge/device/internal/table.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

// Where a copy goes.
struct Placement {
  Device device;
  DType dtype;
  // Here Order::kAny keeps the layout of a dense source that stays on a GPU.
  AllocateOptions options;
  Stream stream;               // Resolved, if a GPU takes part.
  bool from_producer = false;  // As in Use.
  bool non_blocking = false;   // As in Require.
};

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
    HoldUntil(gpu_, done, source_);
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

// A new tensor with the values of `source`, which holds no strings. One on a
// GPU is defined on the stream, and has an event.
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

absl::StatusOr<Tensor> CopyStrings(const TensorView& view,
                                   const AllocateOptions& options) {
  std::vector<std::string_view> cells(view.size());
  int64_t strides[kMaxRank];
  FillDenseStrides(view.shape, sizeof(std::string_view), options.order,
                   strides);
  const TensorView dense = {.data = cells.data(),
                            .dtype = DType::kString,
                            .shape = view.shape,
                            .byte_strides = {strides, view.rank()}};
  NDBRIDGE_RETURN_IF_ERROR(RunCopy(dense, view, {}, RunDirectly));
  return AllocateStrings(cells, view.shape, options);
}

// The stream of `require`, on the GPU that takes part in `plan`.
Stream StreamFor(const Tensor& source, const Plan& plan, const Require& require,
                 const SourceFacts& facts) {
  const Device from = source.view().device;
  const Device gpu = IsGpuMemory(plan.device) ? plan.device : from;
  if (!IsGpuMemory(gpu)) return require.stream;
  // In a capture, the legacy stream is of no use to anybody.
  const StreamState* state = StreamState::Of(source);
  const bool follows_producer =
      IsCurrent(require.stream) || (state != nullptr && state->captured &&
                                    require.stream.handle <= kLegacyStream);
  return ResolveStream(
      follows_producer && facts.producer_stream != 0 && gpu == from
          ? Stream::Ordered(facts.producer_stream)
          : require.stream,
      gpu);
}

absl::StatusOr<Tensor> MakeCopy(const Tensor& source, const Plan& plan,
                                const Require& require,
                                const SourceFacts& facts, Waiter waiter) {
  const TensorView& view = source.view();
  const Placement place = {.device = plan.device,
                           .dtype = plan.dtype,
                           .options = {require.order, require.alignment,
                                       plan.packed, require.shared},
                           .stream = StreamFor(source, plan, require, facts),
                           .from_producer = facts.producer_stream != 0,
                           .non_blocking = require.non_blocking};
  if (plan.dtype == DType::kString && place.device == Device{} &&
      view.device.host_readable()) {
    NDBRIDGE_RETURN_IF_ERROR(AwaitReady(source, waiter));
    return CopyStrings(view, place.options);
  }
  absl::StatusOr<Tensor> copy =
      PlaceCopy(source, place, {.swap_source = facts.byte_swapped}, waiter);
  if (require.writable && copy.ok()) {
    const StreamState* state = StreamState::Of(*copy);
    if (state != nullptr && !state->ordered())
      state->NoteUnknownWrites(state->gpu_stream());
  }
  return copy;
}

absl::StatusOr<Tensor> ConformByPlan(const Tensor& tensor,
                                     const Require& require,
                                     const SourceFacts& facts, Waiter waiter) {
  if (!tensor) return NullTensorError();
  const TensorRep& source = *TensorAccess::Get(tensor);
  TensorView view = source.view;
  // An array does not say that it is pinned.
  if (require.device.has_value() && view.device == Device{} &&
      MemoryOf(*require.device) == Memory::kPinned &&
      require.device->index == 0) {
    const absl::StatusOr<Gpu*> gpu = GpuOf(*require.device);
    if (gpu.ok() && IsPinned(**gpu, view, view.writable))
      view.device = *require.device;
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Plan plan,
      MakePlan(view, source.quantization.get(), require, facts));
  Tensor result;
  if (plan.copies) {
    NDBRIDGE_ASSIGN_OR_RETURN(result,
                              MakeCopy(tensor, plan, require, facts, waiter));
  } else {
    result = tensor;
    if (IsGpuMemory(view.device) &&
        !NDBRIDGE_FAULT("required_stream_does_not_wait")) {
      NDBRIDGE_ASSIGN_OR_RETURN(
          result, UseOn(StreamFor(tensor, plan, require, facts), tensor,
                        {.from_producer = facts.producer_stream != 0,
                         .writes = require.writable},
                        waiter));
    }
    view.dtype = plan.dtype;
    if (view.dtype == source.view.dtype && view.device == source.view.device &&
        plan.reason == CopyReason::kNone &&
        source.copy_reason == CopyReason::kNone && !plan.holds_for_gpu) {
      return result;
    }
    auto ready = TensorAccess::Get(result)->ready;
    NDBRIDGE_ASSIGN_OR_RETURN(result, Alias(result, view));
    TensorAccess::Get(result)->handle_offset = source.handle_offset;
    TensorAccess::Get(result)->ready = std::move(ready);
  }
  TensorRep* rep = TensorAccess::Get(result);
  rep->copy_reason = plan.reason;
  rep->SetScale(source.quantization);
  if (plan.read_only_copy) rep->view.writable = false;
  if (plan.reason != CopyReason::kNone) CountCopy(rep->view.nbytes());
  if (!plan.holds_for_gpu || NDBRIDGE_FAULT("managed_memory_not_held"))
    return result;
  NDBRIDGE_ASSIGN_OR_RETURN(
      Gpu * gpu, GpuOf(require.device.value_or(Device{}), require.stream));
  return HoldFor(*gpu, result);
}

}  // namespace

absl::StatusOr<Tensor> ConformSource(const Tensor& tensor,
                                     const Require& require,
                                     const SourceFacts& facts, Waiter waiter) {
  absl::StatusOr<Tensor> result = ConformByPlan(tensor, require, facts, waiter);
  if (!result.ok() || !MayBeReadAsBool(result->view(), require)) [[likely]]
    return result;
  NDBRIDGE_RETURN_IF_ERROR(AwaitReady(*result, waiter));
  const bool shared = result->view().data == tensor.view().data;
  if (EnsureValidBooleans(result->view(), shared && require.writable))
    return result;
  if (shared) {
    if (!AllowsCopy(require)) {
      return RefuseCopy(CopyReason::kDType,
                        absl::StrCat(Summary(tensor.view()),
                                     " stores true as a byte other than 1"),
                        require);
    }
    SourceFacts copied = facts;
    copied.must_copy = CopyReason::kDType;
    result = ConformByPlan(tensor, require, copied, waiter);
  }
  if (result.ok()) NormalizeOwnBooleans(result->view());
  return result;
}

}  // namespace internal

absl::StatusOr<Tensor> Conform(const Tensor& tensor, const Require& require) {
  return internal::CatchNoMemory([&] {
    return internal::ConformSource(tensor, require, {}, internal::RunDirectly);
  });
}

}  // namespace ndbridge::inline v1
