#include "ndbridge/sharing/internal/sharing.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/sharing/internal/registry.h"

namespace ndbridge::inline v1::internal {
namespace {

using AllocationHold = SharingRegistry::Hold;

constinit std::atomic<SharedFinder> other_finder = nullptr;

// The number of a process that has taken over the offer of `handle`.
uint64_t SuccessorOf(const SharedHandle& handle) {
  return handle.lender ^ handle.successor_key;
}

absl::StatusOr<SharedHandle> HandleFor(SharingRegistry& registry,
                                       const HeldAllocation& allocation)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(registry.mutex) {
  SharedFile& file = allocation.arena->file();
  NDBRIDGE_ASSIGN_OR_RETURN(const uint64_t lender, file.Lend());
  return SharedHandle{{file.secret()[0], file.secret()[1]},
                      lender,
                      file.size(),
                      allocation.place.record,
                      allocation.place.generation,
                      SharedHandle::kNotOffered,
                      registry.SuccessorKey()};
}

AllocationHold FindAllocation(Extent extent) {
  SharingRegistry* registry = SharingRegistry::IfUsed();
  if (registry == nullptr) return nullptr;
  const MutexLock lock(registry->mutex);
  return registry->Find(extent);
}

absl::StatusOr<AllocationHold> JoinAllocation(
    const SharedHandle& handle, Patience patience = WithoutLimit) {
  SharingRegistry& registry = SharingRegistry::Get();
  const FileSecret secret = {handle.secret[0], handle.secret[1]};
  MutexLock lock(registry.mutex);
  std::shared_ptr<Arena> arena = registry.FindArena(secret);
  if (arena == nullptr) {
    lock.unlock();
    const uint64_t lenders[] = {handle.lender, SuccessorOf(handle)};
    const size_t count = handle.offer != SharedHandle::kNotOffered ? 2 : 1;
    auto opened =
        Arena::Open(secret, handle.arena_bytes, {lenders, count}, patience);
    lock.lock();
    if (!opened.ok()) return opened.status();
    arena = registry.AddArena(*std::move(opened));
  }
  return registry.Join(std::move(arena), handle.record, handle.generation);
}

absl::StatusOr<SharedHold> AllocateShared(size_t bytes) {
  constexpr size_t kGrain = Arena::kGrain;
  // Never 0, so that an allocation has an address of its own.
  const size_t rounded =
      (std::max<size_t>(bytes, 1) - 1) / kGrain * kGrain + kGrain;
  SharingRegistry& registry = SharingRegistry::Get();
  MutexLock lock(registry.mutex);
  NDBRIDGE_ASSIGN_OR_RETURN(AllocationHold allocation,
                            registry.Allocate(rounded));
  lock.unlock();
  NDBRIDGE_RETURN_IF_ERROR(
      allocation->arena->file().Commit(allocation->place.offset, rounded));
  return SharedHold(std::move(allocation));
}

}  // namespace

absl::StatusOr<Tensor> AllocateInSharedMemory(TensorView view,
                                              size_t alignment) {
  const size_t padding = alignment - kDefaultAlignment;
  absl::StatusOr<SharedHold> hold = AllocateShared(view.nbytes() + padding);
  if (!hold.ok()) {
    return MemoryError("cannot allocate ", view.nbytes(),
                       " bytes of shared memory for ", Summary(view), ": ",
                       hold.status().message());
  }
  char* start = (*hold)->data();
  view.data =
      start + ((0 - reinterpret_cast<uintptr_t>(start)) & (alignment - 1));
  view.writable = true;
  return WrapView(*std::move(hold), view);
}

bool IsShared(const TensorView& view) {
  if (view.device != Device{} || view.dtype == DType::kString) return false;
  const Extent extent = ExtentOf(view);
  const SharedFinder others = other_finder;
  return FindAllocation(extent) != nullptr ||
         (others != nullptr && others(extent, nullptr));
}

absl::StatusOr<SharedLoan> LendShared(const TensorView& view, Lending lending) {
  const Extent extent = ExtentOf(view);
  AllocationHold allocation = FindAllocation(extent);
  uint64_t offset = 0;
  if (allocation != nullptr) {
    offset = extent.begin - reinterpret_cast<uintptr_t>(allocation->data());
  } else {
    // Another binary's allocation is held here too, as another process's would
    // be.
    const SharedFinder others = other_finder;
    FoundShared theirs = {};
    if (others == nullptr || !others(extent, &theirs)) return NoMemory();
    if (theirs.error[0] != 0) return MemoryError(std::string(theirs.error));
    NDBRIDGE_ASSIGN_OR_RETURN(allocation, JoinAllocation(theirs.handle));
    offset = theirs.offset;
  }
  SharingRegistry& registry = SharingRegistry::Get();
  const MutexLock lock(registry.mutex);
  NDBRIDGE_ASSIGN_OR_RETURN(SharedHandle handle,
                            HandleFor(registry, *allocation));
  if (lending == Lending::kUntilClaimed &&
      !NDBRIDGE_FAULT("offered_memory_not_kept")) {
    registry.KeepOffered(allocation, allocation->slot);
    allocation->record().AddOffer(handle.offer = allocation->slot);
  }
  offset += reinterpret_cast<uintptr_t>(view.data) - extent.begin;
  return SharedLoan{handle, std::move(allocation), offset};
}

absl::StatusOr<SharedHold> ClaimShared(const SharedHandle& handle,
                                       Patience patience) {
  absl::StatusOr<AllocationHold> allocation = JoinAllocation(handle, patience);
  if (!allocation.ok())
    return WithContext(allocation.status(), "cannot receive a shared tensor");
  if (handle.offer <= AllocationRecord::kNoSlot)
    (*allocation)->record().TakeOffer(handle.offer);
  return SharedHold(*std::move(allocation));
}

std::vector<SharedHandle> UnclaimedOffers() {
  std::vector<SharedHandle> handles;
  SharingRegistry* registry = SharingRegistry::IfUsed();
  if (registry == nullptr) return handles;
  const MutexLock lock(registry->mutex);
  for (const auto& [key, allocation] : registry->offers()) {
    if (!allocation->record().HasOffers(key.second)) continue;
    if (const absl::StatusOr<SharedHandle> handle =
            HandleFor(*registry, *allocation);
        handle.ok()) {
      handles.emplace_back(*handle).offer = key.second;
    }
  }
  return handles;
}

absl::Status TakeOverOffers(absl::Span<const SharedHandle> handles) {
  for (const SharedHandle& handle : handles) {
    const absl::StatusOr<AllocationHold> allocation = JoinAllocation(handle);
    // It may have been received, and dropped, in the meantime.
    if (absl::IsNotFound(allocation.status())) continue;
    if (!allocation.ok()) return allocation.status();
    SharingRegistry& registry = SharingRegistry::Get();
    const MutexLock lock(registry.mutex);
    NDBRIDGE_RETURN_IF_ERROR(
        (*allocation)->arena->file().Lend(SuccessorOf(handle)).status());
    registry.KeepOffered(*allocation,
                         std::min(handle.offer, AllocationRecord::kNoSlot));
  }
  return absl::OkStatus();
}

void TidySharedMemory() {
  SharingRegistry* registry = SharingRegistry::IfUsed();
  if (registry == nullptr) return;
  const MutexLock lock(registry->mutex);
  registry->Tidy(/*now=*/true);
}

bool FindOwnShared(Extent extent, FoundShared* found) {
  const auto find = [&]() -> absl::StatusOr<bool> {
    const AllocationHold allocation = FindAllocation(extent);
    if (allocation == nullptr || found == nullptr) return allocation != nullptr;
    SharingRegistry& registry = SharingRegistry::Get();
    const MutexLock lock(registry.mutex);
    const absl::StatusOr<SharedHandle> handle =
        HandleFor(registry, *allocation);
    *found = {handle.value_or(SharedHandle()),
              extent.begin - reinterpret_cast<uintptr_t>(allocation->data())};
    handle.status().message().copy(found->error, sizeof found->error - 1);
    return true;
  };
  return CatchNoMemory(find).value_or(false);
}

void SetSharingHooks(SharedFinder others, void (*on_new_arena)()) {
  other_finder = others;
  SharingRegistry::on_new_arena = on_new_arena;
  if (SharingRegistry::IfUsed() != nullptr) on_new_arena();
}

}  // namespace ndbridge::inline v1::internal
