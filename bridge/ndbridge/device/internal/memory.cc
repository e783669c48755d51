#include "ndbridge/device/internal/memory.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/device/internal/pools.h"
#include "ndbridge/device/internal/release_tasks.h"
#include "ndbridge/device/internal/table.h"

namespace ndbridge::inline v1::internal {
namespace {

// `take` gets a size, and returns an Owner.
template <class Owner, class Take>
absl::StatusOr<Tensor> AllocateWith(Gpu& gpu, TensorView view, size_t alignment,
                                    Take take) {
  if (!Info(view.dtype).numeric()) {
    return TypeError("GPU memory holds numbers, not ", Info(view.dtype).name);
  }
  alignment = std::max(alignment, kDeviceAlignment);
  const size_t bytes =
      std::max<size_t>(view.nbytes(), 1) + (alignment - kDeviceAlignment);
  const auto attempt = [&]() -> absl::StatusOr<Tensor> {
    NDBRIDGE_ASSIGN_OR_RETURN(Owner memory, take(bytes));
    const auto address = reinterpret_cast<uintptr_t>(memory.data());
    view.data =
        reinterpret_cast<void*>(address + ((0 - address) & (alignment - 1)));
    view.writable = true;
    return WrapView(std::move(memory), view);
  };
  absl::StatusOr<Tensor> tensor = attempt();
  if (absl::IsResourceExhausted(tensor.status()) &&
      !NDBRIDGE_FAULT("allocation_does_not_drain")) {
    DrainReleaseTasks();  // The host may have run far ahead of the device.
    Owner::FreeKept(gpu);
    tensor = attempt();
  }
  if (tensor.ok()) return tensor;
  return WithContext(tensor.status(),
                     absl::StrCat(Summary(view), ", ", view.nbytes(),
                                  " bytes on ", DeviceName(view.device)));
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
  stream = ResolveStream(stream, gpu->device());
  if (MemoryOf(device) == Memory::kPinned) {
    return AllocateWith<PinnedMemory>(
        *gpu, view, options.alignment,
        [gpu](size_t bytes) { return PinnedMemory::Take(*gpu, bytes); });
  }
  NDBRIDGE_RETURN_IF_ERROR(gpu->CheckStream(stream));
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor,
                            AllocateOnGpu(*gpu, view, options.alignment, stream,
                                          gpu->IsCapturing(stream)));
  if (OrderOf(tensor) == nullptr) {
    NDBRIDGE_ASSIGN_OR_RETURN(Event event, gpu->Record(stream));
    DefineNow(*gpu, tensor, stream, std::move(event));
    // Its values are yet to be written, on whichever stream.
    StreamState::Of(tensor)->NoteUnknownWrites({gpu, stream.handle});
  }
  return tensor;
}

absl::StatusOr<Tensor> AllocateOnGpu(Gpu& gpu, const TensorView& layout,
                                     size_t alignment, Stream stream,
                                     bool capturing) {
  if (capturing && stream.handle == kPerThreadStream) {
    return ValueError(
        "cannot allocate while a thread's default stream is being captured");
  }
  TensorView view = layout;
  view.device = gpu.device();
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor bare,
      AllocateWith<DeviceMemory>(gpu, view, alignment, [&](size_t bytes) {
        return DeviceMemory::Take(gpu, bytes, stream, capturing);
      }));
  if (!stream.ordered && !capturing) return HoldFor(gpu, bare);
  const GpuStream gpu_stream = {&gpu, stream.handle};
  auto state =
      std::make_shared<StreamState>(gpu_stream, true, nullptr, gpu_stream);
  state->captured = !stream.ordered;
  return Guard(bare, std::move(state),
               TensorAccess::Get(bare)->owner<DeviceMemory>());
}

void DefineNow(Gpu& gpu, const Tensor& tensor, Stream stream, Event event) {
  TensorAccess::Get(tensor)->ready = std::make_shared<StreamState>(
      GpuStream{&gpu, stream.handle}, false, std::move(event), std::nullopt);
}

bool IsPinned(Gpu& gpu, const TensorView& view, bool writable) {
  const Extent extent = ExtentOf(view);
  return view.size() != 0 && gpu.IsPinned(reinterpret_cast<void*>(extent.begin),
                                          extent.end - extent.begin, writable);
}

}  // namespace ndbridge::inline v1::internal
