// PinInPlace.

#include <algorithm>
#include <cstdint>
#include <list>
#include <memory>
#include <utility>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/overlap.h"
#include "ndbridge/device/internal/memory.h"
#include "ndbridge/device/internal/release_tasks.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/platform/internal/mutex.h"

namespace ndbridge::inline v1::internal {
namespace {

// A range that we have pinned. Later tensors inside it share it.
struct Registration {
  Gpu* gpu;
  Tensor tensor;
  Extent extent;
  int64_t users = 1;
};

class Registry {
 public:
  static Registry& Get() {
    static Registry& registry = *new Registry;
    return registry;
  }

  // Null if there is nothing to pin, or another library has done it.
  absl::StatusOr<Registration*> Join(Gpu& gpu, const Tensor& tensor) {
    const TensorView& view = tensor.view();
    if (view.size() == 0) return nullptr;
    const Extent extent = ExtentOf(view);
    std::list<Registration> fresh = {{&gpu, tensor, extent}};
    const MutexLock lock(mutex_);
    if (IsPinned(gpu, view, view.writable)) {
      const auto ours =
          std::ranges::find_if(all_, [&](const Registration& known) {
            return Intersect(known.extent, extent);
          });
      if (ours == all_.end()) return nullptr;
      ++ours->users;
      return &*ours;
    }
    absl::Status status =
        gpu.Register(reinterpret_cast<void*>(extent.begin),
                     extent.end - extent.begin, view.writable);
    if (absl::IsAlreadyExists(status)) {
      return ValueError(
          "cannot pin ", Summary(view),
          IsPinned(gpu, view, /*writable=*/false)
              ? ", because it is pinned already, as read-only memory"
              : ", because a part of its memory is pinned already");
    }
    if (!status.ok()) return status;
    all_.splice(all_.begin(), fresh);
    return &all_.front();
  }

  void Leave(Registration* registration) {
    std::list<Registration> ended;  // Its tensor is dropped outside the lock.
    const MutexLock lock(mutex_);
    if (--registration->users != 0) return;
    registration->gpu->Unregister(
        reinterpret_cast<void*>(registration->extent.begin));
    ended.splice(ended.begin(), all_,
                 std::ranges::find_if(all_, [&](const Registration& known) {
                   return &known == registration;
                 }));
  }

 private:
  Mutex mutex_;
  std::list<Registration> all_ ABSL_GUARDED_BY(mutex_);
};

struct PinnedOwner {
  struct Leave {
    void operator()(Registration* registration) const {
      Registry::Get().Leave(registration);
    }
  };

  Tensor tensor;
  std::unique_ptr<Registration, Leave> registration;
};

}  // namespace

absl::StatusOr<Tensor> PinInPlace(const Tensor& tensor) {
  if (!tensor) return NullTensorError();
  TensorView view = tensor.view();
  if (MemoryOf(view.device) == Memory::kPinned) return tensor;
  if (view.device != Device{} || Info(view.dtype).kind == DTypeKind::kOpaque) {
    return TypeError("cannot pin ", Summary(view), " on ",
                     DeviceName(view.device));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Gpu * gpu, GpuOf(view.device));
  absl::StatusOr<Registration*> joined = Registry::Get().Join(*gpu, tensor);
  if (!joined.ok() && HasReleasesPending()) {
    DrainReleaseTasks();  // A part that was pinned may have been dropped since.
    joined = Registry::Get().Join(*gpu, tensor);
  }
  if (!joined.ok()) return joined.status();
  PinnedOwner owner = {tensor, decltype(owner.registration)(*joined)};
  view.device = {DeviceType::kCudaHost};
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor pinned,
                            WrapView(std::move(owner), view));
  TensorAccess::Get(pinned)->SetScale(TensorAccess::Get(tensor)->quantization);
  TensorAccess::Get(pinned)->ready = TensorAccess::Get(tensor)->ready;
  return HoldFor(*gpu, pinned, /*all_gpus=*/true);
}

}  // namespace ndbridge::inline v1::internal
