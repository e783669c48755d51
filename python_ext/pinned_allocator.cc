#include "python_ext/pinned_allocator.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <new>
#include <optional>
#include <unordered_map>
#include <utility>

#include "ndbridge/cuda/allocate.h"
#include "ndbridge/device/internal/gpu.h"
#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/dlpack/torch_streams.h"

namespace ndbridge::python_ext {
namespace {

// The tensor behind each array. Not a header before the data: a forked child,
// which frees its arrays too, may not be able to read pinned memory.
struct Allocations {
  static Allocations& Get() {
    static Allocations& allocations = *new Allocations;
    return allocations;
  }

  internal::Mutex mutex;
  std::unordered_map<void*, Tensor> tensors ABSL_GUARDED_BY(mutex);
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
  Allocations& allocations = Allocations::Get();
  const internal::MutexLock lock(allocations.mutex);
  allocations.tensors.emplace(data, *std::move(tensor));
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
  Allocations& allocations = Allocations::Get();
  const internal::MutexLock lock(allocations.mutex);
  return std::move(allocations.tensors.extract(data).mapped());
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
