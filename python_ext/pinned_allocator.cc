#include "python_ext/pinned_allocator.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <new>
#include <optional>
#include <unordered_map>
#include <utility>

#include "ndbridge/cuda/allocate.h"
#include "ndbridge/device/internal/gpu.h"
#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/dlpack/torch_streams.h"

namespace ndbridge::python_ext {
namespace {

// The tensor behind each array. Not a header before the data: a forked child,
// which frees its arrays too, may not be able to read pinned memory.
struct Blocks {
  static Blocks& Get() {
    static Blocks& blocks = *new Blocks;
    return blocks;
  }

  std::mutex mutex;
  std::unordered_map<void*, Tensor> tensors;
};

void* Malloc(void* context, size_t size) try {
  absl::StatusOr<Tensor> tensor = [&] {
    std::optional<internal::GilReleased> released;  // It may wait for the GPU.
    if (internal::HoldsGil()) {
      internal::LookForTorchStreams();
      released.emplace();
    }
    return AllocateOn({DeviceType::kCudaHost}, DType::kUInt8, {size},
                      {.alignment = reinterpret_cast<size_t>(context)});
  }();
  if (!tensor.ok()) return nullptr;
  void* data = tensor->view().data;
  Blocks& blocks = Blocks::Get();
  const std::lock_guard lock(blocks.mutex);
  blocks.tensors.emplace(data, *std::move(tensor));
  return data;
} catch (const std::bad_alloc&) {
  return nullptr;
}

void* Calloc(void* context, size_t count, size_t itemsize) {
  size_t size = 0;
  if (internal::MulOverflows(count, itemsize, &size)) return nullptr;
  void* data = Malloc(context, size);
  return data != nullptr ? std::memset(data, 0, size) : nullptr;
}

Tensor Take(void* data) {
  Blocks& blocks = Blocks::Get();
  const std::lock_guard lock(blocks.mutex);
  return std::move(blocks.tensors.extract(data).mapped());
}

void* Realloc(void* context, void* data, size_t size) {
  void* fresh = Malloc(context, size);
  if (fresh == nullptr || data == nullptr) return fresh;
  const Tensor old = Take(data);
  return std::memcpy(fresh, data, std::min<size_t>(size, old.view().size()));
}

void Free(void* /*context*/, void* data, size_t /*size*/) {
  if (data != nullptr && !internal::DriverWasForked()) Take(data);
}

}  // namespace

PyDataMemAllocator PinnedAllocator(size_t alignment) {
  return {reinterpret_cast<void*>(alignment), Malloc, Calloc, Realloc, Free};
}

}  // namespace ndbridge::python_ext
