// PinnedMemory. Pinning takes far longer than filling, and unpinning stalls the
// device, so the latest blocks are kept.

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <list>
#include <new>

#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/device/internal/pools.h"
#include "ndbridge/device/internal/release_tasks.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/platform/internal/shared_file.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr size_t kMostPinnedBytes = size_t{256} << 20;
constexpr size_t kMostPinnedBlocks = 128;

struct PinnedBlocks {
  void TakeAll(PinnedBlocks& other) {
    bytes += std::exchange(other.bytes, 0);
    list.splice(list.begin(), other.list);
  }
  void Give(std::list<PoolBlock>::iterator block, std::list<PoolBlock>& to) {
    bytes -= block->bytes;
    to.splice(to.end(), list, block);
  }
  bool TooMany() const {
    return bytes > kMostPinnedBytes || list.size() > kMostPinnedBlocks;
  }

  std::list<PoolBlock> list;  // The newest first.
  size_t bytes = 0;
};

// A block is dropped, then fenced, and then free.
class PinnedPool {
 public:
  static PinnedPool& Get() {
    static PinnedPool& pool = *new PinnedPool;
    return pool;
  }

  // Returns the bytes that are behind the fence.
  size_t Take(Gpu& gpu, size_t bytes, std::list<PoolBlock>& to) {
    const MutexLock lock(mutex_);
    const auto found = std::ranges::find(free_.list, bytes, &PoolBlock::bytes);
    if (found != free_.list.end()) free_.Give(found, to);
    // In time for the next allocation of this size.
    if (std::ranges::count(free_.list, bytes, &PoolBlock::bytes) == 0)
      FenceDropped(gpu);
    return fenced_bytes_;
  }

  void Drop(Gpu& gpu, std::list<PoolBlock>& from) {
    const MutexLock lock(mutex_);
    dropped_.bytes += from.front().bytes;
    dropped_.list.splice(dropped_.list.begin(), from);
    if (dropped_.TooMany()) FenceDropped(gpu);
  }

  void FreeAll(Gpu& gpu) {
    MutexLock lock(mutex_);
    FenceDropped(gpu);
    lock.unlock();
    DrainReleasers();
    PinnedBlocks freed;
    lock.lock();
    freed.TakeAll(free_);
    lock.unlock();
    for (const PoolBlock& block : freed.list) gpu.FreePinned(block.memory);
  }

 private:
  struct Batch final : Chore {
    explicit Batch(Gpu& any) : gpu(any) {}

    Outcome Run() override {
      PinnedPool& pool = Get();
      std::list<PoolBlock> freed;
      MutexLock lock(pool.mutex_);
      pool.fenced_bytes_ -= blocks.bytes;
      pool.free_.TakeAll(blocks);
      while (pool.free_.TooMany())
        pool.free_.Give(std::prev(pool.free_.list.end()), freed);
      lock.unlock();
      for (const PoolBlock& block : freed) gpu.FreePinned(block.memory);
      delete this;
      return kDone;
    }

    Gpu& gpu;
    PinnedBlocks blocks;
  };

  void FenceDropped(Gpu& gpu) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    auto* batch =
        dropped_.list.empty() ? nullptr : new (std::nothrow) Batch(gpu);
    if (batch == nullptr) return;
    fenced_bytes_ += dropped_.bytes;
    batch->blocks.TakeAll(dropped_);
    RunBehindFenceOfAllGpus(gpu, batch);
  }

  Mutex mutex_;
  PinnedBlocks dropped_ ABSL_GUARDED_BY(mutex_);
  size_t fenced_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  PinnedBlocks free_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<PinnedMemory> PinnedMemory::Take(Gpu& gpu, size_t bytes) {
  bytes = RoundedSize(bytes, 4096);
  PinnedMemory memory(gpu);
  const size_t fenced = PinnedPool::Get().Take(gpu, bytes, memory.block_);
  // A host that runs ahead of the device must not pin all of the machine.
  if (memory.block_.empty() && fenced > kMostPinnedBytes &&
      fenced > AvailableMemory() / 2) {
    DrainReleasers();
    PinnedPool::Get().Take(gpu, bytes, memory.block_);
  }
  if (memory.block_.empty()) {
    std::list<PoolBlock> fresh = {{nullptr, bytes}};
    NDBRIDGE_ASSIGN_OR_RETURN(fresh.front().memory, gpu.AllocatePinned(bytes));
    memory.block_.swap(fresh);
  }
  return memory;
}

void PinnedMemory::FreeKept(Gpu& gpu) { PinnedPool::Get().FreeAll(gpu); }

PinnedMemory::~PinnedMemory() {
  if (!block_.empty() && !DriverIsGone()) PinnedPool::Get().Drop(*gpu_, block_);
}

}  // namespace ndbridge::inline v1::internal
