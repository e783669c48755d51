#include "ndbridge/device/internal/fence.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/semaphore.h"
#include "ndbridge/platform/internal/static_mutex.h"
#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1::internal {
namespace {

// How long a busy device can delay the exit.
constexpr std::chrono::seconds kExitLimit{2};
constexpr std::chrono::microseconds kPoll{50};

struct Queue {
  std::atomic<Gpu*> gpu;  // Set once its thread runs.
  Semaphore wake;
  std::atomic<ReleaseNode*> head;
  std::atomic<uint64_t> dropped;
  std::atomic<uint64_t> released;
  std::atomic<size_t> pinned_bytes;
  std::atomic<bool> busy;
};
constinit Queue queues[kMaxGpus] = {};
constinit std::atomic<bool> exiting = false;

size_t PinnedBytes(const TensorRep& rep) {
  return MemoryOf(rep.view.device) == Memory::kPinned ? rep.view.nbytes() : 0;
}

void Serve(void* argument) {
  Gpu& gpu = *static_cast<Gpu*>(argument);
  Queue& queue = queues[gpu.index()];
  for (;; queue.busy = false) {
    queue.wake.Wait();
    queue.busy = true;
    if (exiting) continue;
    ReleaseNode* node = queue.head.exchange(nullptr);
    if (!NDBRIDGE_FAULT("fence_does_not_wait")) gpu.Finish();
    const SignalsUnblocked signals;
    uint64_t count = 0;
    for (; node != nullptr && !exiting; ++count) {
      auto* rep = reinterpret_cast<TensorRep*>(std::exchange(node, node->next));
      queue.pinned_bytes -= PinnedBytes(*rep);
      rep->destroy(rep);
    }
    queue.released += count;
  }
}

// Runs before the driver's own exit handler, which is not safe beside a call.
// Later drops leak.
void Stop() {
  exiting = true;
  if (DriverWasForked() || OtherThreadsWereEnded()) return;
  const auto deadline = std::chrono::steady_clock::now() + kExitLimit;
  for (const Queue& queue : queues) {
    while (queue.busy && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(kPoll);
    }
  }
}

}  // namespace

absl::Status StartFence(Gpu& gpu) {
  Queue& queue = queues[gpu.index()];
  if (queue.gpu != nullptr) return absl::OkStatus();
  KeepLoaded();
  static constinit StaticMutex mutex;
  const std::lock_guard lock(mutex);
  if (queue.gpu != nullptr) return absl::OkStatus();
  if (std::atexit(Stop) != 0 || !StartThread("ndbridge-fence", Serve, &gpu)) {
    return MemoryError("cannot start a thread to release GPU memory");
  }
  queue.gpu = &gpu;
  return absl::OkStatus();
}

void ReleaseBehindFence(TensorRep* rep) {
  Queue& queue = queues[(*rep->owner<Gpu*>())->index()];
  ++queue.dropped;
  queue.pinned_bytes += PinnedBytes(*rep);
  ReleaseNode* next = queue.head;
  do {
    rep->node.next = next;
  } while (!queue.head.compare_exchange_weak(next, &rep->node));
  if (next == nullptr) queue.wake.Post();
}

size_t FencedPinnedBytes(const Gpu& gpu) {
  return queues[gpu.index()].pinned_bytes;
}

bool HasFencedReleases() {
  return std::ranges::any_of(queues, [](const Queue& queue) {
    return queue.released < queue.dropped;
  });
}

absl::StatusOr<Tensor> HoldFor(Gpu& gpu, const Tensor& tensor) {
  const TensorRep& source = *TensorAccess::Get(tensor);
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor block,
                            NewFencedBlock(gpu, tensor, source.rank));
  TensorRep* rep = TensorAccess::Get(block);
  StoreView(rep, source.view);
  rep->copy_reason = source.copy_reason;
  rep->handle_offset = source.handle_offset;
  rep->quantization = source.quantization;
  rep->ready = source.ready;
  return block;
}

absl::StatusOr<Tensor> Fenced(Tensor tensor) {
  TensorRep* root = TensorAccess::Get(tensor);
  if (root->kind == OwnerKind::kAlias) {
    root = TensorAccess::Get(*root->owner<Tensor>());
  }
  if (root->kind == OwnerKind::kFenced || !HasStreams(tensor.view().device)) {
    return tensor;
  }
  const absl::StatusOr<Gpu*> gpu = GpuOf(tensor.view().device);
  if (absl::IsUnavailable(gpu.status())) return tensor;
  if (!gpu.ok()) return gpu.status();
  return HoldFor(**gpu, tensor);
}

void DrainFences() {
  if (DriverWasForked() || OtherThreadsWereEnded()) return;
  // A transfer's hold on its source ends one round before the source does.
  for (int round = 0; round < 2; ++round) {
    for (const Queue& queue : queues) {
      const uint64_t dropped = queue.dropped;
      while (queue.released < dropped && !exiting) {
        std::this_thread::sleep_for(kPoll);
      }
    }
  }
}

}  // namespace ndbridge::inline v1::internal
