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

// The chore frees the oldest blocks, while there are too many.
class DevicePool final : public Chore {
 public:
  absl::Status Open(Gpu& gpu) {
    const MutexLock lock(mutex_);
    if (gpu_ != nullptr) return absl::OkStatus();
    NDBRIDGE_ASSIGN_OR_RETURN(const size_t total, gpu.TotalBytes());
    most_bytes_ = std::min(total / 16, size_t{1} << 30);
    gpu_ = &gpu;
    return absl::OkStatus();
  }

  void Take(size_t bytes, Stream stream, std::list<PoolBlock>& to) {
    const MutexLock lock(mutex_);
    const auto take = [&](auto is_free) ABSL_NO_THREAD_SAFETY_ANALYSIS {
      const auto found = std::find_if(
          blocks_.begin(), blocks_.end(), [&](const PoolBlock& block) {
            return block.bytes == bytes && is_free(block);
          });
      if (found != blocks_.end()) Move(found, to);
      return !to.empty();
    };
    if (take([&](const PoolBlock& block) {
          return block.done == nullptr || block.stream == stream.handle ||
                 NDBRIDGE_FAULT("block_reused_on_any_stream");
        }) ||
        std::ranges::count(blocks_, bytes, &PoolBlock::bytes) == 0) {
      return;
    }
    gpu_->BesideCaptures([&] {
      take([&](const PoolBlock& block) {
        return !gpu_->IsPending(*block.done);
      });
    });
  }

  // Prefers a block that this capture has finished with on the same stream.
  absl::Status TakeForGraph(uint64_t capture, size_t bytes, Stream stream,
                            std::list<PoolBlock>& to) {
    {
      const MutexLock lock(mutex_);
      Graph* graph = FindGraph(capture);
      if (graph == nullptr) {
        graph = new Graph(*this, capture);
        NDBRIDGE_RETURN_IF_ERROR(RunAfterGraph(*gpu_, stream, graph));
        graphs_.push_front(graph);
      }
      const auto found =
          std::ranges::find_if(graph->blocks, [&](const PoolBlock& block) {
            return block.bytes == bytes && block.stream == stream.handle;
          });
      if (found != graph->blocks.end())
        to.splice(to.end(), graph->blocks, found);
    }
    // The graph may be launched on any stream, so none is preferred.
    if (to.empty()) Take(bytes, {0}, to);
    return absl::OkStatus();
  }

  void Keep(std::optional<uint64_t> capture, std::list<PoolBlock>& from) {
    const MutexLock lock(mutex_);
    Graph* graph = capture.has_value() ? FindGraph(*capture) : nullptr;
    if (graph == nullptr || NDBRIDGE_FAULT("graph_memory_not_held")) {
      KeepForAll(from);
    } else {
      graph->blocks.splice(graph->blocks.begin(), from);
    }
  }

  Outcome Run() override {
    std::list<PoolBlock> freed;
    MutexLock lock(mutex_);
    for (auto after = blocks_.end();
         after != blocks_.begin() && HasTooMuch();) {
      const auto block = std::prev(after);
      if (block->done != nullptr && gpu_->IsPending(*block->done)) {
        --after;
      } else {
        Move(block, freed);
      }
    }
    const bool again = trimming_ = HasTooMuch();
    lock.unlock();
    for (const PoolBlock& block : freed) gpu_->Free(block.memory);
    return again ? kNotYet : kDone;
  }

  void FreeAll() {
    MutexLock lock(mutex_);
    const std::list<PoolBlock> freed = std::exchange(blocks_, {});
    bytes_ = 0;
    lock.unlock();
    for (const PoolBlock& block : freed) {
      if (block.done != nullptr) block.done->Wait().IgnoreError();
      gpu_->Free(block.memory);
    }
  }

 private:
  static constexpr size_t kMostBlocks = 256;

  // The dropped blocks that a graph still uses. The chore runs after its end.
  struct Graph final : Chore {
    Graph(DevicePool& owner, uint64_t id) : pool(owner), capture(id) {}

    Outcome Run() override {
      const MutexLock lock(pool.mutex_);
      pool.graphs_.remove(this);
      pool.KeepForAll(blocks);
      delete this;
      return kDone;
    }

    DevicePool& pool;
    uint64_t capture;
    std::list<PoolBlock> blocks;
  };

  Graph* FindGraph(uint64_t capture) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto found = std::ranges::find(graphs_, capture, &Graph::capture);
    return found != graphs_.end() ? *found : nullptr;
  }
  void KeepForAll(std::list<PoolBlock>& from)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (const PoolBlock& block : from) bytes_ += block.bytes;
    blocks_.splice(blocks_.begin(), from);
    if (HasTooMuch() && !std::exchange(trimming_, true)) RunUntilDone(this);
  }
  bool HasTooMuch() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return bytes_ > most_bytes_ || blocks_.size() > kMostBlocks;
  }
  void Move(std::list<PoolBlock>::iterator block, std::list<PoolBlock>& to)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    bytes_ -= block->bytes;
    to.splice(to.end(), blocks_, block);
  }

  Mutex mutex_;
  Gpu* gpu_ = nullptr;
  size_t most_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::list<PoolBlock> blocks_ ABSL_GUARDED_BY(mutex_);  // The newest first.
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool trimming_ ABSL_GUARDED_BY(mutex_) = false;
  std::list<Graph*> graphs_ ABSL_GUARDED_BY(mutex_);  // The newest first.
};

}  // namespace

absl::StatusOr<DeviceMemory> DeviceMemory::Take(Gpu& gpu, size_t bytes,
                                                Stream stream, bool capturing) {
  auto& pool = StateOf<DevicePool>(gpu);
  NDBRIDGE_RETURN_IF_ERROR(pool.Open(gpu));
  // A block that is too large to keep is not worth rounding.
  if (bytes <= size_t{1} << 30) bytes = RoundedSize(bytes, kDeviceAlignment);
  DeviceMemory memory(gpu);
  if (capturing) {
    memory.capture_ = gpu.CaptureId(stream);
    if (!memory.capture_.has_value()) {
      return RuntimeError(
          "an earlier error has invalidated the stream's capture");
    }
    NDBRIDGE_RETURN_IF_ERROR(
        pool.TakeForGraph(*memory.capture_, bytes, stream, memory.block_));
  } else {
    pool.Take(bytes, stream, memory.block_);
  }
  if (memory.block_.empty()) {
    std::list<PoolBlock> fresh = {{nullptr, bytes}};
    NDBRIDGE_ASSIGN_OR_RETURN(
        fresh.front().memory,
        capturing ? gpu.AllocateNow(bytes) : gpu.Allocate(bytes, stream));
    memory.block_.swap(fresh);
  }
  memory.block_.front().done = nullptr;
  memory.block_.front().stream = 0;
  return memory;
}

void DeviceMemory::FreeKept(Gpu& gpu) { StateOf<DevicePool>(gpu).FreeAll(); }

bool DeviceMemory::IsInItsCapture(Lane home) const {
  return capture_.has_value() && capture_ == gpu_->CaptureId({home.handle});
}

absl::Status DeviceMemory::ReleasedOn(Lane home) {
  block_.front().stream = home.handle;
  if (IsInItsCapture(home)) return absl::OkStatus();
  NDBRIDGE_ASSIGN_OR_RETURN(block_.front().done, gpu_->Record({home.handle}));
  return absl::OkStatus();
}

DeviceMemory::~DeviceMemory() {
  if (!block_.empty() && !DriverIsGone())
    StateOf<DevicePool>(*gpu_).Keep(capture_, block_);
}

}  // namespace ndbridge::inline v1::internal
