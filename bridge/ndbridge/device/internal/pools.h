// The freed memory that is kept for the next allocation. Any thread.

#ifndef NDBRIDGE_DEVICE_INTERNAL_POOLS_H_
#define NDBRIDGE_DEVICE_INTERNAL_POOLS_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>

#include "absl/status/statusor.h"
#include "ndbridge/device/internal/gpu.h"
#include "ndbridge/device/internal/guard.h"

namespace ndbridge::inline v1::internal {

struct PoolAllocation {
  void* memory;
  size_t bytes;
  // For a GPU's memory: it is free after this event, and on `stream` at once.
  Event done = nullptr;
  uintptr_t stream = 0;
};

// The allocations that a pool keeps. Moving them allocates nothing.
struct KeptAllocations {
  void TakeAll(std::list<PoolAllocation>& from) {
    for (const PoolAllocation& allocation : from) bytes += allocation.bytes;
    list.splice(list.begin(), from);
  }
  void Give(std::list<PoolAllocation>::iterator allocation,
            std::list<PoolAllocation>& to) {
    bytes -= allocation->bytes;
    to.splice(to.end(), list, allocation);
  }

  std::list<PoolAllocation> list;  // The newest first.
  size_t bytes = 0;
};

// At most an eighth more than `bytes`, so that similar sizes share allocations.
inline size_t RoundedSize(size_t bytes, size_t smallest) {
  const size_t step = std::max(std::bit_floor(bytes) / 8, smallest);
  return (bytes + step - 1) / step * step;
}

// These two own an allocation, in a list of one, so that giving it back
// allocates nothing. Their failures are the driver's.

// A GPU's memory. Destroy it only through a guard.
//
// A capture gets ordinary allocations, which nothing else gets until the graph
// has ended. An allocation node would not do: a graph that leaves one unfreed,
// for its result, cannot be launched a second time.
class DeviceMemory final : public Recycler {
 public:
  static absl::StatusOr<DeviceMemory> Take(Gpu& gpu, size_t bytes,
                                           Stream stream, bool capturing);
  // Frees all that is kept, and waits for the work on it.
  static void FreeKept(Gpu& gpu);

  DeviceMemory(DeviceMemory&&) = default;
  ~DeviceMemory();

  void* data() const { return allocation_.front().memory; }
  bool IsInItsCapture(GpuStream home) const override;
  absl::Status ReleasedOn(GpuStream home) override;

 private:
  explicit DeviceMemory(Gpu& gpu) : gpu_(&gpu) {}

  Gpu* gpu_;
  std::optional<uint64_t> capture_;
  std::list<PoolAllocation> allocation_;
};

// Pinned memory. Any stream of any GPU may be using it when it is destroyed. So
// it is used again only after the fence of them all, which the next allocation
// asks for, so that a release disturbs no capture.
class PinnedMemory {
 public:
  static absl::StatusOr<PinnedMemory> Take(Gpu& gpu, size_t bytes);
  // Frees all that is kept, and waits for every GPU.
  static void FreeKept(Gpu& gpu);

  PinnedMemory(PinnedMemory&&) = default;
  ~PinnedMemory();

  void* data() const { return allocation_.front().memory; }

 private:
  explicit PinnedMemory(Gpu& gpu) : gpu_(&gpu) {}

  Gpu* gpu_;
  std::list<PoolAllocation> allocation_;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_DEVICE_INTERNAL_POOLS_H_
