// PinnedMemory. Pinning takes far longer than filling, and unpinning stalls the
// device, so the latest allocations are kept.

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <list>
#include <new>
#include <utility>

#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/device/internal/pools.h"
#include "ndbridge/device/internal/release_tasks.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/platform/internal/process.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr size_t kMostPinnedBytes = size_t{256} << 20;
constexpr size_t kMostPinnedAllocations = 128;

bool IsTooMuch(const KeptAllocations& kept) {
  return kept.bytes > kMostPinnedBytes ||
         kept.list.size() > kMostPinnedAllocations;
}

// An allocation is dropped, then fenced, and then free.
class PinnedPool {
 public:
  static PinnedPool& Get() {
    static PinnedPool& pool = *new PinnedPool;
    return pool;
  }

  // Returns the bytes that are behind the fence.
  size_t Take(Gpu& gpu, size_t bytes, std::list<PoolAllocation>& to) {
    const MutexLock lock(mutex_);
    const auto found =
        std::ranges::find(free_.list, bytes, &PoolAllocation::bytes);
    if (found != free_.list.end()) free_.Give(found, to);
    // In time for the next allocation of this size.
    if (std::ranges::count(free_.list, bytes, &PoolAllocation::bytes) == 0)
      FenceDropped(gpu);
    return fenced_bytes_;
  }

  void Drop(Gpu& gpu, std::list<PoolAllocation>& from) {
    const MutexLock lock(mutex_);
    dropped_.TakeAll(from);
    if (IsTooMuch(dropped_)) FenceDropped(gpu);
  }

  void FreeAll(Gpu& gpu) {
    MutexLock lock(mutex_);
    FenceDropped(gpu);
    lock.unlock();
    DrainReleaseTasks();
    lock.lock();
    const KeptAllocations freed = std::exchange(free_, {});
    lock.unlock();
    for (const PoolAllocation& allocation : freed.list)
      gpu.FreePinned(allocation.memory);
  }

 private:
  struct Batch final : ReleaseTask {
    explicit Batch(Gpu& any) : gpu(any) {}

    Outcome Run() override {
      PinnedPool& pool = Get();
      std::list<PoolAllocation> freed;
      MutexLock lock(pool.mutex_);
      pool.fenced_bytes_ -= allocations.bytes;
      pool.free_.TakeAll(allocations.list);
      while (IsTooMuch(pool.free_))
        pool.free_.Give(std::prev(pool.free_.list.end()), freed);
      lock.unlock();
      for (const PoolAllocation& allocation : freed)
        gpu.FreePinned(allocation.memory);
      delete this;
      return kDone;
    }

    Gpu& gpu;
    KeptAllocations allocations;
  };

  void FenceDropped(Gpu& gpu) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    auto* batch =
        dropped_.list.empty() ? nullptr : new (std::nothrow) Batch(gpu);
    if (batch == nullptr) return;
    fenced_bytes_ += dropped_.bytes;
    batch->allocations = std::exchange(dropped_, {});
    RunBehindFenceOfAllGpus(gpu, batch);
  }

  Mutex mutex_;
  KeptAllocations dropped_ ABSL_GUARDED_BY(mutex_);
  size_t fenced_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  KeptAllocations free_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<PinnedMemory> PinnedMemory::Take(Gpu& gpu, size_t bytes) {
  bytes = RoundedSize(bytes, 4096);
  PinnedMemory memory(gpu);
  const size_t fenced = PinnedPool::Get().Take(gpu, bytes, memory.allocation_);
  // A host that runs ahead of the device must not pin all of the machine.
  if (memory.allocation_.empty() && fenced > kMostPinnedBytes &&
      fenced > AvailableMemory() / 2) {
    DrainReleaseTasks();
    PinnedPool::Get().Take(gpu, bytes, memory.allocation_);
  }
  if (memory.allocation_.empty()) {
    std::list<PoolAllocation> fresh = {{nullptr, bytes}};
    NDBRIDGE_ASSIGN_OR_RETURN(fresh.front().memory, gpu.AllocatePinned(bytes));
    memory.allocation_.swap(fresh);
  }
  return memory;
}

void PinnedMemory::FreeKept(Gpu& gpu) { PinnedPool::Get().FreeAll(gpu); }

PinnedMemory::~PinnedMemory() {
  if (!allocation_.empty() && !DriverIsGone())
    PinnedPool::Get().Drop(*gpu_, allocation_);
}

}  // namespace ndbridge::inline v1::internal
