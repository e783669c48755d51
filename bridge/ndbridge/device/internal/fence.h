// Owners that must outlive the GPU's work.
//
// A DLPack deleter names no stream, and the streams that we were told of may
// be gone by then, or be another thread's default. So a fenced owner waits for
// all the work that its device had when it was dropped. One thread for each
// device does that waiting, for a batch at a time; a drop is one push.

#ifndef NDBRIDGE_DEVICE_INTERNAL_FENCE_H_
#define NDBRIDGE_DEVICE_INTERNAL_FENCE_H_

#include <cstddef>
#include <utility>

#include "absl/status/statusor.h"
#include "ndbridge/core/internal/blocks.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/device/internal/gpu.h"

namespace ndbridge::inline v1::internal {

// Starts the thread of `gpu`, if it has none.
absl::Status StartFence(Gpu& gpu);

// The `release` of a block whose owner starts with its Gpu*.
void ReleaseBehindFence(TensorRep* rep);

// A block of `rank` axes, without a view, whose `owner` is destroyed behind
// the fence of `gpu`. On failure `owner` is destroyed at once.
template <class Owner>
absl::StatusOr<Tensor> NewFencedBlock(Gpu& gpu, Owner owner, size_t rank) {
  struct Fenced {
    Gpu* gpu;
    Owner owner;
  } fenced = {&gpu, std::move(owner)};
  static_assert(alignof(Fenced) == alignof(Gpu*));
  NDBRIDGE_RETURN_IF_ERROR(StartFence(gpu));
  Tensor block = NewBlock(sizeof fenced, alignof(Fenced), rank);
  if (!block) return NoMemory();
  EmplaceOwner(block, fenced);
  TensorAccess::Get(block)->kind = OwnerKind::kFenced;
  TensorAccess::Get(block)->release = ReleaseBehindFence;
  return block;
}

// The pinned memory that was dropped, and waits behind this fence.
size_t FencedPinnedBytes(const Gpu& gpu);

// Blocks until the owners that were dropped before the call are destroyed.
void DrainFences();

// Whether DrainFences has anything to wait for.
bool HasFencedReleases();

// The same tensor in a new block, which holds it behind the fence of `gpu`.
absl::StatusOr<Tensor> HoldFor(Gpu& gpu, const Tensor& tensor);

// `tensor`, held behind its own GPU's fence if it has streams and is not yet.
// Where there is no GPU, it passes through.
absl::StatusOr<Tensor> Fenced(Tensor tensor);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_DEVICE_INTERNAL_FENCE_H_
