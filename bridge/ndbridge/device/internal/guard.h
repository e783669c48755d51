// Keeping a tensor's memory from its owner until the GPU's work allows. A guard
// is an allocation around the tensor, and has one of two rules.
//
// Under stream order every stream that uses the memory is known. When the guard
// is dropped, the owner's stream waits for those, and the owner gets the memory
// back at once. Otherwise it also stays behind the fence of release_tasks.h.
//
// Any thread.

#ifndef NDBRIDGE_DEVICE_INTERNAL_GUARD_H_
#define NDBRIDGE_DEVICE_INTERNAL_GUARD_H_

#include <memory>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/device/internal/gpu.h"
#include "ndbridge/device/internal/stream_state.h"

namespace ndbridge::inline v1::internal {

// An owner of our own, which is told when its memory can be used again.
class Recycler {
 public:
  // Whether `home` is still in the capture in which the memory was allocated.
  virtual bool IsInItsCapture(GpuStream home) const = 0;
  // Under stream order, once `home` has joined. After the fence it is not
  // called.
  virtual absl::Status ReleasedOn(GpuStream home) = 0;

 protected:
  ~Recycler() = default;
};

// The same elements, whose event is `state`, by the rule of that. `recycler` is
// null, or lives as long as `tensor`.
absl::StatusOr<Tensor> Guard(const Tensor& tensor,
                             std::shared_ptr<StreamState> state,
                             Recycler* recycler = nullptr);

// The same tensor, with its event, behind the fence of `gpu`, or of every GPU.
absl::StatusOr<Tensor> HoldFor(Gpu& gpu, const Tensor& tensor,
                               bool all_gpus = false);

// Keeps `tensor` until `event` has completed.
void HoldUntil(Gpu& gpu, Event event, const Tensor& tensor);
// Keeps it for as long as the graph that `stream` is capturing can run.
absl::Status HoldForGraph(Gpu& gpu, Stream stream, const Tensor& tensor);

// `user` works on the tensor too, so its fence, if it has one, must cover that.
void ExtendFence(Gpu& user, const Tensor& tensor);

// `tensor`, with a guard if it has streams and none yet. Where there is no GPU,
// it passes through.
absl::StatusOr<Tensor> Guarded(Tensor tensor);

// The same for a consumer whose streams are unknown, and so behind the fence.
absl::StatusOr<Tensor> Fenced(Tensor tensor);

bool IsGuarded(const Tensor& tensor);
// The state of its guard, if that follows stream order. Otherwise null.
std::shared_ptr<const StreamState> OrderOf(const Tensor& tensor);
// For such a tensor: the one whose guard is nearest to the memory's owner.
Tensor FirstInOrder(const Tensor& tensor);

// What is inside all the guards of `tensor`, if its owner takes it back on
// `stream` and needs no other notice. Otherwise null.
Tensor UnguardedFor(Stream stream, const Tensor& tensor);

// The release of an allocation of OwnerKind::kGuard. Returns the tensor that
// was inside if that can go at once, so that the caller can choose how to drop
// it.
Tensor EndGuard(TensorRep* rep);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_DEVICE_INTERNAL_GUARD_H_
