#include "ndbridge/device/internal/order.h"

#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/device/internal/guard.h"

namespace ndbridge::inline v1::internal {
namespace {

std::shared_ptr<const StreamState> FirstStateOf(const Tensor& tensor) {
  const StreamState* state = StreamState::Of(tensor);
  if (state == nullptr) return nullptr;
  if (state->first != nullptr) return state->first;
  return {TensorAccess::Get(tensor)->ready, state};
}

// For a tensor that follows stream order, on another stream than its own.
absl::StatusOr<Tensor> GuardUse(Gpu& gpu, Stream stream, const Tensor& tensor,
                                bool from_producer, bool stream_was_current) {
  const GpuStream gpu_stream = {&gpu, stream.handle};
  const GpuStream home = OrderOf(FirstInOrder(tensor))->gpu_stream();
  Event event;
  if (!stream.ordered) {
    NDBRIDGE_ASSIGN_OR_RETURN(event, gpu.Record(stream));
  }
  auto state = std::make_shared<StreamState>(gpu_stream, stream.ordered,
                                             std::move(event), home);
  state->first = FirstStateOf(tensor);
  state->parent = OrderOf(tensor);
  state->followed_home = from_producer && OrderOf(tensor)->gpu_stream() == home;
  state->home_was_current =
      stream_was_current && OrderOf(tensor)->gpu_stream() == home;
  state->NoteUse(gpu_stream, stream.ordered);
  return Guard(tensor, std::move(state));
}

}  // namespace

absl::StatusOr<std::shared_ptr<StreamState>> DefinedByStream(Gpu& gpu,
                                                             Stream stream,
                                                             bool is_home) {
  NoteThreadUsesDriver();
  const GpuStream gpu_stream = {&gpu, stream.handle};
  const bool captured = !stream.ordered && stream.handle != kPerThreadStream &&
                        gpu.IsCapturing(stream);
  Event event;
  if (!stream.ordered) {
    NDBRIDGE_ASSIGN_OR_RETURN(event, gpu.Record(stream));
  }
  const bool has_home =
      (is_home || captured) && stream.handle != kPerThreadStream;
  auto state = std::make_shared<StreamState>(
      gpu_stream, stream.ordered || captured, std::move(event),
      has_home ? std::optional(gpu_stream) : std::nullopt);
  state->captured = captured;
  state->home_lasts = state->ordered();
  return state;
}

absl::Status ReadyOn(Gpu& gpu, Stream stream, const Tensor& tensor,
                     Waiter waiter, const StreamState::Following& how) {
  if (!HasStreamEvent(tensor)) return AwaitReady(tensor, waiter);
  NoteThreadUsesDriver();
  if (const StreamState* state = StreamState::Of(tensor))
    return state->MakeFollow({&gpu, stream.handle}, how, waiter);
  // A capture cannot wait for a runtime's own event, which is from outside it.
  if (gpu.IsCapturing(stream)) return AwaitReady(tensor, waiter);
  return gpu.MakeWait(stream, *TensorAccess::Get(tensor)->ready);
}

absl::StatusOr<Tensor> UseOn(Stream stream, const Tensor& given, const Use& use,
                             Waiter waiter) {
  const TensorRep& rep = *TensorAccess::Get(given);
  if (!IsGpuMemory(rep.view.device)) return given;
  if (rep.ready == nullptr)
    NDBRIDGE_RETURN_IF_ERROR(CheckCanOrder(rep.view.device, stream));
  if (rep.ready != nullptr ? !HasStreamEvent(given)
                           : !stream.ordered && !IsGuarded(given)) {
    return given;
  }
  const absl::StatusOr<Gpu*> found =
      use.gpu != nullptr ? use.gpu : GpuOf(rep.view.device);
  if (absl::IsUnavailable(found.status()) && rep.ready == nullptr) return given;
  if (!found.ok()) return found.status();
  Gpu& gpu = **found;
  const StreamState* state = StreamState::Of(given);
  Tensor tensor = given;
  if (state != nullptr && state->ordered() && state->home().has_value()) {
    NDBRIDGE_ASSIGN_OR_RETURN(tensor, Guarded(std::move(tensor)));
  }
  // The fence would invalidate the capture.
  if (use.from_producer && state != nullptr && state->captured)
    stream.ordered = stream.handle != kPerThreadStream;
  const GpuStream gpu_stream = {&gpu, stream.handle};
  bool stream_was_current = false;
  NDBRIDGE_RETURN_IF_ERROR(
      ReadyOn(gpu, stream, tensor, waiter,
              {!use.exported, use.from_producer, &stream_was_current}));
  const bool stays = stream.ordered && state != nullptr && state->ordered() &&
                     state->gpu_stream() == gpu_stream;
  if (OrderOf(tensor) != nullptr) {
    if (stays) return tensor;
    NDBRIDGE_ASSIGN_OR_RETURN(
        tensor,
        GuardUse(gpu, stream, tensor, use.from_producer, stream_was_current));
    if (!stream.ordered && use.writes)
      StreamState::Of(tensor)->NoteUnknownWrites(gpu_stream);
    return tensor;
  }
  if (state != nullptr && !stays) {
    if (!use.exported) state->required = stream.handle;
    state->NoteUse(gpu_stream, /*lasts=*/false);
    if (use.writes) state->NoteUnknownWrites(gpu_stream);
  }
  if (!stream.ordered || stays) return tensor;
  auto ordered =
      std::make_shared<StreamState>(gpu_stream, true, nullptr, std::nullopt);
  ordered->first = FirstStateOf(tensor);
  NDBRIDGE_ASSIGN_OR_RETURN(tensor, AliasOfAll(tensor));
  TensorAccess::Get(tensor)->ready = std::move(ordered);
  return tensor;
}

absl::StatusOr<Tensor> HandOver(std::optional<Stream> stream,
                                const Tensor& tensor, Waiter waiter) {
  if (!HasStreamEvent(tensor))
    NDBRIDGE_RETURN_IF_ERROR(AwaitReady(tensor, waiter));
  if (!stream.has_value()) return Fenced(tensor);
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor guarded, Guarded(tensor));
  if (OrderOf(guarded) == nullptr) stream->ordered = false;
  return UseOn(*stream, guarded, {.exported = true}, waiter);
}

Stream ConsumersStream(uintptr_t handle, const Tensor& tensor) {
  const StreamState* state = StreamState::Of(tensor);
  if (state == nullptr || !state->ordered()) return {handle};
  const GpuStream own = state->gpu_stream();
  return {
      handle,
      handle == kLegacyStream || handle == own.handle ||
          handle ==
              FrameworkStream(own.gpu->device(), /*may_search=*/true).handle ||
          own.gpu->IsCapturing({handle})};
}

absl::StatusOr<Tensor> WithOneEvent(const Tensor& tensor, Waiter waiter) {
  const StreamState* state = StreamState::Of(tensor);
  if (state == nullptr) return tensor;
  state->NoteUnknownUse();
  if (state->IsJustAnEvent()) return tensor;
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor plain, Fenced(tensor));
  NDBRIDGE_ASSIGN_OR_RETURN(plain, AliasOfAll(plain));
  // An event of a capture would be taken for an ordinary one.
  const GpuStream gpu_stream = state->gpu_stream();
  Event event;
  if (!state->ordered() || !gpu_stream.gpu->IsCapturing({gpu_stream.handle})) {
    NDBRIDGE_ASSIGN_OR_RETURN(event, state->Snapshot(waiter));
  }
  TensorAccess::Get(plain)->ready = std::move(event);
  return plain;
}

void JoinEarly(const Tensor& tensor) {
  const StreamState* state = StreamState::Of(tensor);
  if (state == nullptr || DriverIsGone() || !ThreadUsesDriver() ||
      TensorAccess::Get(tensor)->references == 1 || !state->HasToJoin()) {
    return;
  }
  CatchNoMemory([&] {
    return state->Join(/*outside_capture=*/false);
  }).IgnoreError();
}

void NoteBorrowed(const Tensor& tensor) {
  const TensorRep& rep = *TensorAccess::Get(tensor);
  if (rep.kind != OwnerKind::kGuard || rep.references != 1) return;
  if (const auto* state = StreamState::Of(tensor);
      state != nullptr && state->HasToJoin())
    state->borrower = std::this_thread::get_id();
}

}  // namespace ndbridge::inline v1::internal
