#include "ndbridge/device/internal/memory.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/device/internal/fence.h"
#include "ndbridge/device/internal/table.h"

namespace ndbridge::inline v1::internal {
namespace {

// Pinning takes far longer than filling, and unpinning stalls the device, so
// the latest blocks are kept for reuse.
class PinnedCache {
 public:
  static constexpr size_t kMaxBytes = size_t{256} << 20;

  // At most an eighth more than `bytes`, so that similar sizes share blocks.
  static size_t BlockSize(size_t bytes) {
    const size_t step = std::max<size_t>(std::bit_floor(bytes) / 8, 4096);
    return (bytes + step - 1) / step * step;
  }

  void* Take(size_t bytes) {
    const std::lock_guard lock(mutex_);
    for (size_t i = count_; i-- > 0;) {
      if (blocks_[i].bytes == bytes) return Remove(i);
    }
    return nullptr;
  }

  void Keep(Gpu& gpu, void* memory, size_t bytes) {
    if (bytes > kMaxBytes) return gpu.FreePinned(memory);
    std::unique_lock lock(mutex_);
    while (count_ == kMaxBlocks || bytes_ + bytes > kMaxBytes) {
      void* oldest = Remove(0);
      lock.unlock();
      gpu.FreePinned(oldest);
      lock.lock();
    }
    blocks_[count_++] = {memory, bytes};
    bytes_ += bytes;
  }

 private:
  static constexpr size_t kMaxBlocks = 128;

  void* Remove(size_t index) {
    const Block block = blocks_[index];
    std::copy(blocks_ + index + 1, blocks_ + count_--, blocks_ + index);
    bytes_ -= block.bytes;
    return block.memory;
  }

  struct Block {
    void* memory;
    size_t bytes;
  };
  std::mutex mutex_;
  Block blocks_[kMaxBlocks];  // The oldest first.
  size_t count_ = 0;
  size_t bytes_ = 0;
};

// `allocate` gets a size, and returns an owning pointer.
template <class Allocate>
absl::StatusOr<Tensor> AllocateFenced(Gpu& gpu, TensorView view,
                                      size_t alignment, Allocate allocate) {
  if (Info(view.dtype).kind == DTypeKind::kOpaque) {
    return TypeError("GPU memory holds numbers, not ", Info(view.dtype).name);
  }
  alignment = std::max(alignment, kDeviceAlignment);
  const size_t bytes =
      std::max<size_t>(view.nbytes(), 1) + (alignment - kDeviceAlignment);
  auto memory = allocate(bytes);
  if (absl::IsResourceExhausted(memory.status()) &&
      !NDBRIDGE_FAULT("allocation_does_not_drain")) {
    DrainFences();  // The host may have run far ahead of the device.
    memory = allocate(bytes);
  }
  if (!memory.ok()) {
    return WithContext(memory.status(),
                       absl::StrCat(Summary(view), ", ", view.nbytes(),
                                    " bytes on ", DeviceName(view.device)));
  }
  const auto address = reinterpret_cast<uintptr_t>(memory->get());
  view.data = reinterpret_cast<void*>(address + (-address & (alignment - 1)));
  view.writable = true;
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor tensor, NewFencedBlock(gpu, *std::move(memory), view.rank()));
  StoreView(TensorAccess::Get(tensor), view);
  return tensor;
}

struct FreeOnGpu {
  void operator()(void* memory) const { gpu->Free(memory, bytes); }
  Gpu* gpu;
  size_t bytes;
};
using DeviceMemory = std::unique_ptr<void, FreeOnGpu>;

struct KeepPinned {
  void operator()(void* memory) const {
    StateOf<PinnedCache>(*gpu).Keep(*gpu, memory, bytes);
  }
  Gpu* gpu;
  size_t bytes;
};
using PinnedMemory = std::unique_ptr<void, KeepPinned>;

absl::StatusOr<PinnedMemory> TakePinned(Gpu& gpu, size_t bytes) {
  bytes = PinnedCache::BlockSize(bytes);
  // A host that runs ahead of the device must not pin all of its memory.
  if (FencedPinnedBytes(gpu) > PinnedCache::kMaxBytes &&
      !NDBRIDGE_FAULT("pinned_memory_unbounded")) {
    DrainFences();
  }
  void* memory = StateOf<PinnedCache>(gpu).Take(bytes);
  if (memory == nullptr) {
    NDBRIDGE_ASSIGN_OR_RETURN(memory, gpu.AllocatePinned(bytes));
  }
  return PinnedMemory(memory, {&gpu, bytes});
}

}  // namespace

absl::StatusOr<Tensor> AllocateThroughGpu(Device device, DType dtype,
                                          const Dims& shape,
                                          const AllocateOptions& options,
                                          Stream stream) {
  NDBRIDGE_RETURN_IF_ERROR(CheckAlignment(options.alignment));
  int64_t strides[kMaxRank];
  NDBRIDGE_ASSIGN_OR_RETURN(
      TensorView view,
      DenseView(dtype, shape, options.order, options.packed, strides));
  view.device = device;
  NDBRIDGE_ASSIGN_OR_RETURN(Gpu * gpu, GpuOf(device));
  if (MemoryOf(device) == Memory::kPinned) {
    return AllocateFenced(*gpu, view, options.alignment, [gpu](size_t bytes) {
      return TakePinned(*gpu, bytes);
    });
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor tensor, AllocateOnGpu(*gpu, view, options.alignment, stream));
  NDBRIDGE_ASSIGN_OR_RETURN(TensorAccess::Get(tensor)->ready,
                            gpu->Record(stream));
  return tensor;
}

absl::StatusOr<Tensor> AllocateOnGpu(Gpu& gpu, const TensorView& layout,
                                     size_t alignment, Stream stream) {
  TensorView view = layout;
  view.device = gpu.device();
  return AllocateFenced(
      gpu, view, alignment, [&](size_t bytes) -> absl::StatusOr<DeviceMemory> {
        NDBRIDGE_ASSIGN_OR_RETURN(void* memory, gpu.Allocate(bytes, stream));
        return DeviceMemory(memory, {&gpu, bytes});
      });
}

bool IsPinned(const TensorView& view) {
  const auto pinned = [](uintptr_t address) {
    const auto device = DeviceAt(reinterpret_cast<void*>(address));
    return device.ok() && MemoryOf(*device) == Memory::kPinned;
  };
  const Extent extent = ExtentOf(view);
  return view.size() != 0 && pinned(extent.begin) && pinned(extent.end - 1);
}

}  // namespace ndbridge::inline v1::internal
