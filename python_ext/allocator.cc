// NumPy memory handlers whose arrays come out aligned, or also pinned. Their
// allocation functions need no GIL.
//
// An aligned one takes a little more from NumPy's default handler, and so keeps
// its cache of small allocations, its lazy zeroing and its huge pages.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <optional>
#include <unordered_map>
#include <utility>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/cuda/allocate.h"
#include "ndbridge/device/internal/gpu.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/dlpack/torch_streams.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "python_ext/arguments.h"
#include "python_ext/functions.h"

namespace ndbridge::python_ext {
namespace {

constexpr char kCapsuleName[] = "mem_handler";

// Just before the data.
struct Header {
  size_t offset;  // From the start of the allocation.
  size_t size;
};

const PyDataMemAllocator* numpy = nullptr;

// A handler's context is its alignment. Allocations are aligned to a Header, so
// that much room is enough for the header too.
size_t AlignmentOf(void* context) { return reinterpret_cast<size_t>(context); }

size_t OffsetIn(void* base, size_t alignment) {
  return alignment - (reinterpret_cast<uintptr_t>(base) & (alignment - 1));
}

Header& HeaderOf(void* data) { return static_cast<Header*>(data)[-1]; }

void* Place(void* base, size_t size, size_t alignment) {
  if (base == nullptr) return nullptr;
  const size_t offset = OffsetIn(base, alignment);
  void* data = static_cast<char*>(base) + offset;
  HeaderOf(data) = {offset, size};
  return data;
}

// NumPy's sizes are below 2^63, so adding an alignment cannot overflow.
void* AlignedMalloc(void* context, size_t size) {
  const size_t alignment = AlignmentOf(context);
  return Place(numpy->malloc(numpy->ctx, size + alignment), size, alignment);
}

void* AlignedCalloc(void* context, size_t count, size_t itemsize) {
  const size_t alignment = AlignmentOf(context);
  ptrdiff_t size = 0;
  if (internal::MulOverflows(count, itemsize, &size)) return nullptr;
  return Place(numpy->calloc(numpy->ctx, size + alignment, 1), size, alignment);
}

void* AlignedRealloc(void* context, void* data, size_t size) {
  if (data == nullptr) return AlignedMalloc(context, size);
  const size_t alignment = AlignmentOf(context);
  const Header old = HeaderOf(data);
  auto* base = static_cast<char*>(numpy->realloc(
      numpy->ctx, static_cast<char*>(data) - old.offset, size + alignment));
  if (base == nullptr) return nullptr;
  if (const size_t offset = OffsetIn(base, alignment); offset != old.offset) {
    std::memmove(base + offset, base + old.offset, std::min(size, old.size));
  }
  return Place(base, size, alignment);
}

void AlignedFree(void* context, void* data, size_t /*size*/) {
  if (data == nullptr) return;
  const Header header = HeaderOf(data);
  numpy->free(numpy->ctx, static_cast<char*>(data) - header.offset,
              header.size + AlignmentOf(context));
}

// The tensor behind each pinned array. Not a header before the data: a forked
// child, which frees its arrays too, may not be able to read pinned memory.
struct PinnedTensors {
  static PinnedTensors& Get() {
    static PinnedTensors& pinned = *new PinnedTensors;
    return pinned;
  }

  internal::Mutex mutex;
  std::unordered_map<void*, Tensor> tensors ABSL_GUARDED_BY(mutex);
};

void* PinnedMalloc(void* context, size_t size) try {
  absl::StatusOr<Tensor> tensor = [&] {
    std::optional<internal::GilReleased> released;  // It may wait for the GPU.
    if (internal::HoldsGil()) {
      internal::LookForTorchStreams();
      released.emplace();
    }
    return AllocateOn({DeviceType::kCudaHost}, DType::kUInt8, {size},
                      {.alignment = AlignmentOf(context)});
  }();
  if (!tensor.ok()) return nullptr;
  void* data = tensor->view().data;
  PinnedTensors& pinned = PinnedTensors::Get();
  const internal::MutexLock lock(pinned.mutex);
  pinned.tensors.emplace(data, *std::move(tensor));
  return data;
} catch (const std::bad_alloc&) {
  return nullptr;
}

void* PinnedCalloc(void* context, size_t count, size_t itemsize) {
  size_t size = 0;
  if (internal::MulOverflows(count, itemsize, &size)) return nullptr;
  void* data = PinnedMalloc(context, size);
  return data != nullptr ? std::memset(data, 0, size) : nullptr;
}

Tensor TakePinned(void* data) {
  PinnedTensors& pinned = PinnedTensors::Get();
  const internal::MutexLock lock(pinned.mutex);
  return std::move(pinned.tensors.extract(data).mapped());
}

void* PinnedRealloc(void* context, void* data, size_t size) {
  void* fresh = PinnedMalloc(context, size);
  if (fresh == nullptr || data == nullptr) return fresh;
  const Tensor old = TakePinned(data);
  return std::memcpy(fresh, data, std::min<size_t>(size, old.view().size()));
}

void PinnedFree(void* /*context*/, void* data, size_t /*size*/) {
  if (data != nullptr && !internal::DriverWasForked()) TakePinned(data);
}

// One for each power of two. Arrays keep their handler, so none is ever freed.
using Handlers =
    std::array<PyDataMem_Handler, std::bit_width(internal::kMaxAlignment)>;
Handlers handlers;
Handlers pinned_handlers;

// Takes an alignment, or what an earlier call returned.
absl::StatusOr<PyRef> SetAllocator(const Call& call) {
  static constinit Name names[] = {"handler", "pinned"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("_set_allocator", call, names, {2, 1, 2}));
  PyRef capsule = PyRef::NewRef(values[0]);
  if (PyCapsule_IsValid(values[0], kCapsuleName) == 0) {
    NDBRIDGE_ASSIGN_OR_RETURN(const size_t alignment,
                              ParseAlignment(values[0]));
    const int power = std::countr_zero(std::max(alignment, sizeof(Header)));
    NDBRIDGE_ASSIGN_OR_RETURN(const bool pinned,
                              ParseBool(values[1], "pinned"));
    if (pinned) {
      // Later, NumPy could only say that memory ran out.
      NDBRIDGE_RETURN_IF_ERROR(
          internal::WithoutGil([] { return internal::GpuOf({}).status(); }));
    }
    Handlers& chosen = pinned ? pinned_handlers : handlers;
    NDBRIDGE_ASSIGN_OR_RETURN(
        capsule, internal::Checked(
                     PyCapsule_New(&chosen[power], kCapsuleName, nullptr)));
  }
  return internal::Checked(PyDataMem_SetHandler(capsule.get()));
}

PyMethodDef allocator_functions[] = {
    Method<SetAllocator>("_set_allocator", nullptr), {}};

}  // namespace

absl::Status AddAllocatorFunctions(PyObject* module) {
  void* handler = PyCapsule_GetPointer(PyDataMem_DefaultHandler, kCapsuleName);
  if (handler == nullptr) return StatusFromPythonError();
  numpy = &static_cast<PyDataMem_Handler*>(handler)->allocator;
  for (size_t power = 0; power < handlers.size(); ++power) {
    void* context = reinterpret_cast<void*>(size_t{1} << power);
    handlers[power] = {
        "ndbridge_aligned",
        1,
        {context, AlignedMalloc, AlignedCalloc, AlignedRealloc, AlignedFree}};
    pinned_handlers[power] = {
        "ndbridge_pinned",
        1,
        {context, PinnedMalloc, PinnedCalloc, PinnedRealloc, PinnedFree}};
  }
  return internal::CheckedCode(
      PyModule_AddFunctions(module, allocator_functions));
}

}  // namespace ndbridge::python_ext
