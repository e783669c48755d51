#include "ndbridge/device/internal/guard.h"

#include <atomic>
#include <memory>
#include <utility>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/device/internal/release_tasks.h"
#include "ndbridge/device/internal/table.h"

namespace ndbridge::inline v1::internal {
namespace {

// An atomic that can be moved, before any other thread has it.
struct MovableFlag : std::atomic<bool> {
  MovableFlag() : atomic(false) {}
  MovableFlag(MovableFlag&& other) noexcept : atomic(other.load()) {}
};

// The owner in a guard's allocation.
struct GuardOwner final : ReleaseTask {
  bool ordered() const { return state != nullptr && state->ordered(); }
  bool needs_driver() const {
    return state != nullptr && (state->HasToJoin() || state->captured ||
                                (ordered() && recycler != nullptr));
  }

  // False if that has to wait for the end of a capture.
  absl::StatusOr<bool> GoHome() const {
    return CatchNoMemory([&]() -> absl::StatusOr<bool> {
      const bool recycles = ordered() && recycler != nullptr;
      NDBRIDGE_ASSIGN_OR_RETURN(
          const bool joined, state->Join(recycles && !recycler->IsInItsCapture(
                                                         state->gpu_stream())));
      if (joined && recycles)
        NDBRIDGE_RETURN_IF_ERROR(recycler->ReleasedOn(state->gpu_stream()));
      return joined;
    });
  }

  // An import that had stream order only because of a capture, which has ended.
  bool OutlivedCapture() const {
    return state != nullptr && state->captured &&
           !gpu->IsCapturing({state->gpu_stream().handle});
  }

  void Fence() {
    fenced = true;
    all_gpus ? RunBehindFenceOfAllGpus(*gpu, this) : RunBehindFence(*gpu, this);
  }

  Outcome Run() override {
    if (!fenced) {
      const absl::StatusOr<bool> home = GoHome();
      if (!home.value_or(true)) return kAfterCapture;
      if (!home.ok() || OutlivedCapture()) {
        Fence();
        return kDone;
      }
    }
    allocation->destroy(allocation);
    return kDone;
  }

  Gpu* gpu = nullptr;
  Tensor inner;
  std::shared_ptr<const StreamState> state;
  Recycler* recycler = nullptr;
  TensorRep* allocation = nullptr;
  mutable MovableFlag all_gpus;
  bool fenced = false;
};

const GuardOwner* GuardOf(const Tensor& tensor) {
  TensorRep* root = RootOf(TensorAccess::Get(tensor));
  return root->kind == OwnerKind::kGuard ? root->owner<GuardOwner>() : nullptr;
}

absl::StatusOr<Tensor> NewGuard(Gpu& gpu, const Tensor& tensor,
                                GuardOwner owner) {
  const TensorRep& source = *TensorAccess::Get(tensor);
  Tensor allocation =
      NewRep(sizeof(GuardOwner), alignof(GuardOwner), source.rank);
  if (!allocation) return NoMemory();
  TensorRep* rep = TensorAccess::Get(allocation);
  rep->ready = owner.state != nullptr ? owner.state : source.ready;
  owner.gpu = &gpu;
  owner.allocation = rep;
  if (!owner.inner) owner.inner = tensor;
  EmplaceOwner(allocation, owner);
  rep->kind = OwnerKind::kGuard;
  rep->release = [](TensorRep* dying) { EndGuard(dying); };
  StoreView(rep, source.view);
  rep->copy_reason = source.copy_reason;
  rep->handle_offset = source.handle_offset;
  rep->SetScale(source.quantization);
  return allocation;
}

// Without an event, it ends when it is first run.
class EventHold final : public ReleaseTask {
 public:
  EventHold(Gpu& gpu, Event event, Tensor tensor)
      : gpu_(gpu), event_(std::move(event)), tensor_(std::move(tensor)) {}

  Outcome Run() override {
    if (event_ != nullptr && gpu_.IsPending(*event_)) return kNotYet;
    delete this;
    return kDone;
  }

 private:
  Gpu& gpu_;
  Event event_;
  Tensor tensor_;
};

}  // namespace

Tensor EndGuard(TensorRep* rep) {
  GuardOwner& owner = *rep->owner<GuardOwner>();
  if (DriverIsGone()) return {};
  absl::StatusOr<bool> home = true;
  if (owner.needs_driver()) {
    home = ThreadUsesDriver() || NDBRIDGE_FAULT("callback_calls_the_driver")
               ? owner.GoHome()
               : false;
  }
  if (!owner.ordered() || !home.ok() || (*home && owner.OutlivedCapture())) {
    owner.Fence();
  } else if (!*home) {
    RunUntilDone(&owner);
  } else {
    Tensor inner = std::move(owner.inner);
    rep->destroy(rep);
    return inner;
  }
  return {};
}

absl::StatusOr<Tensor> Guard(const Tensor& tensor,
                             std::shared_ptr<StreamState> state,
                             Recycler* recycler) {
  NoteThreadUsesDriver();
  GuardOwner owner;
  // So that a tensor which goes from stream to stream builds no chain.
  if (OrderOf(tensor) != nullptr) owner.inner = FirstInOrder(tensor);
  Gpu& gpu = *state->gpu_stream().gpu;
  owner.state = std::move(state);
  owner.recycler = recycler;
  return NewGuard(gpu, tensor, std::move(owner));
}

absl::StatusOr<Tensor> HoldFor(Gpu& gpu, const Tensor& tensor, bool all_gpus) {
  GuardOwner owner;
  owner.all_gpus.store(all_gpus);
  return NewGuard(gpu, tensor, std::move(owner));
}

void HoldUntil(Gpu& gpu, Event event, const Tensor& tensor) {
  RunUntilDone(new EventHold(gpu, std::move(event), tensor));
}

absl::Status HoldForGraph(Gpu& gpu, Stream stream, const Tensor& tensor) {
  return RunAfterGraph(gpu, stream, new EventHold(gpu, nullptr, tensor));
}

void ExtendFence(Gpu& user, const Tensor& tensor) {
  const GuardOwner* guard = GuardOf(tensor);
  if (guard != nullptr && guard->gpu != &user) guard->all_gpus.store(true);
}

bool IsGuarded(const Tensor& tensor) { return GuardOf(tensor) != nullptr; }

std::shared_ptr<const StreamState> OrderOf(const Tensor& tensor) {
  const GuardOwner* guard = GuardOf(tensor);
  return guard != nullptr && guard->ordered() ? guard->state : nullptr;
}

Tensor FirstInOrder(const Tensor& tensor) {
  const Tensor& inner = GuardOf(tensor)->inner;
  return OrderOf(inner) != nullptr ? inner : tensor;
}

Tensor UnguardedFor(Stream stream, const Tensor& tensor) {
  const GuardOwner* first = GuardOf(tensor);
  if (first == nullptr) return {};
  while (const GuardOwner* inner = GuardOf(first->inner)) first = inner;
  if (first->recycler != nullptr || first->state == nullptr ||
      first->state->captured) {
    return {};
  }
  const auto& home = first->state->home();
  return home.has_value() && home->handle == stream.handle ? first->inner
                                                           : Tensor();
}

absl::StatusOr<Tensor> Guarded(Tensor tensor) {
  if (!HasStreams(tensor.view().device) || IsGuarded(tensor)) return tensor;
  // A runtime's own memory, whose event has named its stream.
  if (const StreamState* state = StreamState::Of(tensor);
      state != nullptr && state->ordered() && state->home().has_value()) {
    GuardOwner owner;
    owner.state = {TensorAccess::Get(tensor)->ready, state};
    return NewGuard(*state->gpu_stream().gpu, tensor, std::move(owner));
  }
  return Fenced(std::move(tensor));
}

absl::StatusOr<Tensor> Fenced(Tensor tensor) {
  if (!HasStreams(tensor.view().device) ||
      (IsGuarded(tensor) && OrderOf(tensor) == nullptr)) {
    return tensor;
  }
  const absl::StatusOr<Gpu*> gpu = GpuOf(tensor.view().device);
  if (absl::IsUnavailable(gpu.status())) return tensor;
  if (!gpu.ok()) return gpu.status();
  return HoldFor(**gpu, tensor);
}

}  // namespace ndbridge::inline v1::internal
