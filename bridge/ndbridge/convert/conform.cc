#include "ndbridge/convert/conform.h"

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/convert/internal/engine.h"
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
#include "ndbridge/device/internal/table.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

absl::StatusOr<Tensor> CopyStrings(const TensorView& view,
                                   const AllocateOptions& options) {
  std::vector<std::string_view> cells(view.size());
  int64_t strides[kMaxRank];
  FillDenseStrides(view.shape, sizeof(std::string_view), options.order,
                   strides);
  const TensorView dense = {.data = cells.data(),
                            .dtype = view.dtype,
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
  if (view.dtype == DType::kString && place.device == Device{} &&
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
