// DeviceMemory.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <list>
#include <optional>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/device/internal/pools.h"
#include "ndbridge/device/internal/release_tasks.h"
#include "ndbridge/platform/internal/mutex.h"

namespace ndbridge::inline v1::internal {
namespace {

// The task frees the oldest allocations, while there are too many.
class DevicePool final : public ReleaseTask {
 public:
  absl::Status Open(Gpu& gpu) {
    const MutexLock lock(mutex_);
    if (gpu_ != nullptr) return absl::OkStatus();
    NDBRIDGE_ASSIGN_OR_RETURN(const size_t total, gpu.TotalBytes());
    most_bytes_ = std::min(total / 16, size_t{1} << 30);
    gpu_ = &gpu;
    return absl::OkStatus();
  }

  void Take(size_t bytes, Stream stream, std::list<PoolAllocation>& to) {
    const MutexLock lock(mutex_);
    const auto take = [&](auto is_free) ABSL_NO_THREAD_SAFETY_ANALYSIS {
      const auto found = std::ranges::find_if(
          kept_.list, [&](const PoolAllocation& allocation) {
            return allocation.bytes == bytes && is_free(allocation);
          });
      if (found != kept_.list.end()) kept_.Give(found, to);
      return !to.empty();
    };
    if (take([&](const PoolAllocation& allocation) {
          return allocation.done == nullptr ||
                 allocation.stream == stream.handle ||
                 NDBRIDGE_FAULT("memory_reused_on_any_stream");
        }) ||
        std::ranges::count(kept_.list, bytes, &PoolAllocation::bytes) == 0) {
      return;
    }
    gpu_->BesideCaptures([&] {
      take([&](const PoolAllocation& allocation) {
        return !gpu_->IsPending(*allocation.done);
      });
    });
  }

  // Prefers an allocation that this capture has finished with on the same
  // stream.
  absl::Status TakeForGraph(uint64_t capture, size_t bytes, Stream stream,
                            std::list<PoolAllocation>& to) {
    {
      const MutexLock lock(mutex_);
      Graph* graph = FindGraph(capture);
      if (graph == nullptr) {
        graph = new Graph(*this, capture);
        NDBRIDGE_RETURN_IF_ERROR(RunAfterGraph(*gpu_, stream, graph));
        graphs_.push_front(graph);
      }
      const auto found = std::ranges::find_if(
          graph->allocations, [&](const PoolAllocation& allocation) {
            return allocation.bytes == bytes &&
                   allocation.stream == stream.handle;
          });
      if (found != graph->allocations.end())
        to.splice(to.end(), graph->allocations, found);
    }
    // The graph may be launched on any stream, so none is preferred.
    if (to.empty()) Take(bytes, {0}, to);
    return absl::OkStatus();
  }

  void Keep(std::optional<uint64_t> capture, std::list<PoolAllocation>& from) {
    const MutexLock lock(mutex_);
    Graph* graph = capture.has_value() ? FindGraph(*capture) : nullptr;
    if (graph == nullptr || NDBRIDGE_FAULT("graph_memory_not_held")) {
      KeepForAll(from);
    } else {
      graph->allocations.splice(graph->allocations.begin(), from);
    }
  }

  Outcome Run() override {
    std::list<PoolAllocation> freed;
    MutexLock lock(mutex_);
    for (auto after = kept_.list.end();
         after != kept_.list.begin() && HasTooMuch();) {
      const auto allocation = std::prev(after);
      if (allocation->done != nullptr && gpu_->IsPending(*allocation->done)) {
        --after;
      } else {
        kept_.Give(allocation, freed);
      }
    }
    const bool again = trimming_ = HasTooMuch();
    lock.unlock();
    for (const PoolAllocation& allocation : freed)
      gpu_->Free(allocation.memory);
    return again ? kNotYet : kDone;
  }

  void FreeAll() {
    MutexLock lock(mutex_);
    const std::list<PoolAllocation> freed = std::exchange(kept_, {}).list;
    lock.unlock();
    for (const PoolAllocation& allocation : freed) {
      if (allocation.done != nullptr) allocation.done->Wait().IgnoreError();
      gpu_->Free(allocation.memory);
    }
  }

 private:
  static constexpr size_t kMostAllocations = 256;

  // The dropped allocations that a graph still uses. The task runs after its
  // end.
  struct Graph final : ReleaseTask {
    Graph(DevicePool& owner, uint64_t id) : pool(owner), capture(id) {}

    Outcome Run() override {
      const MutexLock lock(pool.mutex_);
      pool.graphs_.remove(this);
      pool.KeepForAll(allocations);
      delete this;
      return kDone;
    }

    DevicePool& pool;
    uint64_t capture;
    std::list<PoolAllocation> allocations;
  };

  Graph* FindGraph(uint64_t capture) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto found = std::ranges::find(graphs_, capture, &Graph::capture);
    return found != graphs_.end() ? *found : nullptr;
  }
  void KeepForAll(std::list<PoolAllocation>& from)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    kept_.TakeAll(from);
    if (HasTooMuch() && !std::exchange(trimming_, true)) RunUntilDone(this);
  }
  bool HasTooMuch() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return kept_.bytes > most_bytes_ || kept_.list.size() > kMostAllocations;
  }

  Mutex mutex_;
  Gpu* gpu_ = nullptr;
  size_t most_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  KeptAllocations kept_ ABSL_GUARDED_BY(mutex_);
  bool trimming_ ABSL_GUARDED_BY(mutex_) = false;
  std::list<Graph*> graphs_ ABSL_GUARDED_BY(mutex_);  // The newest first.
};

}  // namespace

absl::StatusOr<DeviceMemory> DeviceMemory::Take(Gpu& gpu, size_t bytes,
                                                Stream stream, bool capturing) {
  auto& pool = StateOf<DevicePool>(gpu);
  NDBRIDGE_RETURN_IF_ERROR(pool.Open(gpu));
  // An allocation that is too large to keep is not worth rounding.
  if (bytes <= size_t{1} << 30) bytes = RoundedSize(bytes, kDeviceAlignment);
  DeviceMemory memory(gpu);
  if (capturing) {
    memory.capture_ = gpu.CaptureId(stream);
    if (!memory.capture_.has_value()) {
      return RuntimeError(
          "an earlier error has invalidated the stream's capture");
    }
    NDBRIDGE_RETURN_IF_ERROR(
        pool.TakeForGraph(*memory.capture_, bytes, stream, memory.allocation_));
  } else {
    pool.Take(bytes, stream, memory.allocation_);
  }
  if (memory.allocation_.empty()) {
    std::list<PoolAllocation> fresh = {{nullptr, bytes}};
    NDBRIDGE_ASSIGN_OR_RETURN(
        fresh.front().memory,
        capturing ? gpu.AllocateNow(bytes) : gpu.Allocate(bytes, stream));
    memory.allocation_.swap(fresh);
  }
  memory.allocation_.front().done = nullptr;
  memory.allocation_.front().stream = 0;
  return memory;
}

void DeviceMemory::FreeKept(Gpu& gpu) { StateOf<DevicePool>(gpu).FreeAll(); }

bool DeviceMemory::IsInItsCapture(GpuStream home) const {
  return capture_.has_value() && capture_ == gpu_->CaptureId({home.handle});
}

absl::Status DeviceMemory::ReleasedOn(GpuStream home) {
  allocation_.front().stream = home.handle;
  if (IsInItsCapture(home)) return absl::OkStatus();
  NDBRIDGE_ASSIGN_OR_RETURN(allocation_.front().done,
                            gpu_->Record({home.handle}));
  return absl::OkStatus();
}

DeviceMemory::~DeviceMemory() {
  if (!allocation_.empty() && !DriverIsGone())
    StateOf<DevicePool>(*gpu_).Keep(capture_, allocation_);
}

}  // namespace ndbridge::inline v1::internal
