#include "ndbridge/sharing/internal/registry.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <new>
#include <optional>
#include <random>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/platform/internal/fork.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/process.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr size_t kSmallestArena = size_t{16} << 20;
// Asking the system how much it has takes as long as committing 100 KiB.
constexpr size_t kBytesBetweenChecks = size_t{16} << 20;
// How many allocations each allocation or offer looks at, so that neither is
// slowed by the number that other processes hold.
constexpr size_t kLooksPerCall = 4;

// Set once it has its fork handlers. Nobody may take its lock before that.
constinit std::atomic<SharingRegistry*> the_registry = nullptr;

}  // namespace

SharingRegistry& SharingRegistry::Get() {
  if (SharingRegistry* known = the_registry) return *known;
  KeepLoaded();
  static SharingRegistry* const registry = [] {
    auto* made = new SharingRegistry;
    static constexpr ForkHandlers kHandlers = {BeforeFork, AfterForkInChild,
                                               AfterForkInParent};
    OnFork(ForkStage::kSharing, kHandlers);
    return the_registry = made;
  }();
  return *registry;
}

SharingRegistry* SharingRegistry::IfUsed() { return the_registry; }

void SharingRegistry::Release(HeldAllocation* allocation) {
  SharingRegistry& self = Get();
  allocation->record().Leave(allocation->slot);
  self.released_.Push(allocation);
  self.TidySoon();
}

void SharingRegistry::TidySoon() {
  if (!in_forked_child_) tidying_.Schedule();
}

bool SharingRegistry::TidyInBackground() {
  const auto tidy = []() -> absl::StatusOr<bool> {
    SharingRegistry& self = Get();
    const MutexLock lock(self.mutex);
    return self.Tidy(/*now=*/false);
  };
  return CatchNoMemory(tidy).value_or(true);
}

void SharingRegistry::CollectReleased() {
  if (released_.empty()) return;
  for (HeldAllocation* next = released_.TakeAll(); next != nullptr;) {
    const std::unique_ptr<HeldAllocation> allocation(
        std::exchange(next, next->next));
    const auto listed =
        allocations_.find(reinterpret_cast<uintptr_t>(allocation->data()));
    if (listed != allocations_.end() && listed->second == allocation.get())
      allocations_.erase(listed);
    // Without memory for this, the allocation is wasted until its arena is
    // closed.
    CatchNoMemory([&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      if (!allocation->arena->own()) {
        left_others_.push_back({allocation->arena, allocation->place});
      } else if (allocation->created &&
                 !allocation->arena->Reclaim(allocation->place)) {
        left_own_.push_back({allocation->arena, allocation->place});
      }
      return absl::OkStatus();
    }).IgnoreError();
  }
}

void SharingRegistry::ReclaimSome() {
  for (size_t n = std::min(left_own_.size(), kLooksPerCall); n > 0; --n) {
    Left left = std::move(left_own_.front());
    left_own_.pop_front();
    if (!left.arena->Reclaim(left.place)) left_own_.push_back(std::move(left));
  }
}

SharingRegistry::Hold SharingRegistry::Adopt(std::shared_ptr<Arena> arena,
                                             const ArenaPlace& place,
                                             bool created) {
  arenas_[arena->file().secret()].just_used = true;
  AllocationRecord& record = arena->record(place.record);
  const uint32_t slot = record.Sign(mark_, live_);
  auto* made = new (std::nothrow)
      HeldAllocation{{arena->file().data() + place.offset, place.bytes},
                     std::move(arena),
                     place,
                     created,
                     slot};
  if (made == nullptr) {
    record.Leave(slot);
    return nullptr;
  }
  Hold allocation(made, Release);
  allocation->self = allocation;
  allocations_[reinterpret_cast<uintptr_t>(allocation->data())] = made;
  return allocation;
}

// Each new arena is as large as all that is in use, so they stay few. One that
// is made for a single larger allocation takes no small ones, which would keep
// it open.
absl::StatusOr<std::shared_ptr<Arena>> SharingRegistry::Grow(size_t bytes) {
  size_t room = kSmallestArena;
  for (const auto& [secret, open] : arenas_) {
    if (open.arena->own()) room += open.arena->allocated_bytes();
  }
  absl::StatusOr<std::unique_ptr<Arena>> arena;
  // Windows commits all of an arena, so a small allocation gets no vast one.
  room = std::min(room, 4 * kSmallestArena + 256 * bytes);
  for (; bytes < room && !arena.ok(); room /= 4)
    arena = Arena::Create(room / Arena::kGrain * Arena::kGrain, 0);
  if (!arena.ok()) arena = Arena::Create(bytes, bytes / 4);
  if (!arena.ok()) return arena.status();
  return AddArena(*std::move(arena));
}

absl::StatusOr<SharingRegistry::Hold> SharingRegistry::Allocate(size_t bytes) {
  bytes_since_check_ += bytes;
  if (bytes_since_check_ >= kBytesBetweenChecks) {
    // The allocations until the next check must fit as well.
    const auto fits = [&] {
      return bytes + kBytesBetweenChecks <= AvailableMemory();
    };
    if (!fits()) {
      Tidy(/*now=*/true);
      if (!fits()) {
        bytes_since_check_ -= bytes;
        return MemoryError("only ", AvailableMemory(), " bytes are available");
      }
    }
    bytes_since_check_ = 0;
  }
  DropSomeOffers(kLooksPerCall);
  CollectReleased();
  ReclaimSome();
  std::shared_ptr<Arena> arena;
  std::optional<ArenaPlace> place;
  for (auto open = arenas_.begin(); open != arenas_.end() && !place; ++open) {
    place = open->second.arena->Allocate(bytes);
    if (place.has_value()) arena = open->second.arena;
  }
  if (!place.has_value()) {
    NDBRIDGE_ASSIGN_OR_RETURN(arena, Grow(bytes));
    place = arena->Allocate(bytes);
  }
  Hold allocation = place ? Adopt(std::move(arena), *place, true) : nullptr;
  if (allocation == nullptr) return NoMemory();
  return allocation;
}

SharingRegistry::Hold SharingRegistry::Find(Extent extent) {
  CollectReleased();
  // An allocation that is just being released may be in the way.
  for (auto next = allocations_.upper_bound(extent.begin);
       next != allocations_.begin();) {
    --next;
    if (Hold allocation = next->second->self.lock()) {
      return extent.end <= next->first + allocation->size() ? allocation
                                                            : nullptr;
    }
  }
  return nullptr;
}

std::shared_ptr<Arena> SharingRegistry::FindArena(
    const FileSecret& secret) const {
  const auto found = arenas_.find(secret);
  return found != arenas_.end() ? found->second.arena : nullptr;
}

std::shared_ptr<Arena> SharingRegistry::AddArena(std::unique_ptr<Arena> arena) {
  const FileSecret secret = arena->file().secret();
  if (const auto notify = on_new_arena.load()) notify();
  TidySoon();  // In case no allocation of it is ever held.
  return arenas_.try_emplace(secret, OpenArena{std::move(arena)})
      .first->second.arena;
}

absl::StatusOr<SharingRegistry::Hold> SharingRegistry::Join(
    std::shared_ptr<Arena> arena, uint32_t record, uint32_t generation) {
  const std::optional<ArenaPlace> place = arena->Join(record, generation);
  if (!place.has_value())
    return absl::NotFoundError("no process holds it any longer");
  const auto address =
      reinterpret_cast<uintptr_t>(arena->file().data() + place->offset);
  Hold allocation = Find({address, address + place->bytes});
  if (allocation != nullptr) {
    arena->record(record).Leave(AllocationRecord::kNoSlot);
    return allocation;
  }
  allocation = Adopt(std::move(arena), *place, false);
  if (allocation == nullptr) return NoMemory();
  return allocation;
}

uint32_t SharingRegistry::SuccessorKey() {
  while (successor_key_ == 0) successor_key_ = std::random_device()();
  return successor_key_;
}

void SharingRegistry::KeepOffered(const Hold& allocation, uint32_t slot) {
  DropSomeOffers(kLooksPerCall);
  offers_.try_emplace({allocation.get(), slot}, allocation);
  TidySoon();
}

void SharingRegistry::DropSomeOffers(size_t count) {
  auto offer = offers_.lower_bound(next_offer_);
  for (count = std::min(count, offers_.size()); count > 0; --count) {
    if (offer == offers_.end()) offer = offers_.begin();
    const bool open = offer->second->record().HasOffers(offer->first.second);
    offer = open ? std::next(offer) : offers_.erase(offer);
  }
  next_offer_ = offer != offers_.end() ? offer->first : Offers::key_type();
}

// A holder that has found no slot may have died, and nobody can tell. So an
// arena that only such holders keep is closed here, and left to the system.
void SharingRegistry::AbandonUnreclaimable() {
  std::map<const Arena*, long> unreclaimable;
  for (const Left& left : left_own_) {
    if (left.arena->record(left.place.record).HasOnlyUnknownHolders())
      ++unreclaimable[left.arena.get()];
  }
  for (auto& [secret, open] : arenas_) {
    const auto found = unreclaimable.find(open.arena.get());
    if (found != unreclaimable.end() &&
        open.arena.use_count() == found->second + 1)
      open.arena->Disown();
  }
  std::erase_if(left_own_, [](const Left& left) { return !left.arena->own(); });
}

bool SharingRegistry::Tidy(bool now) {
  DropSomeOffers(offers_.size());
  CollectReleased();
  live_ = {};
  const auto reclaim =
      [&](const Left& left) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
        left.arena->record(left.place.record).DropDeadHolders(live_);
        return left.arena->Reclaim(left.place);
      };
  std::erase_if(left_own_, reclaim);
  // Their creator does this too, if it is still there.
  for (const Left& left : std::exchange(left_others_, {})) reclaim(left);
  bool again = false;
  for (auto& [secret, open] : arenas_) again |= open.arena->Trim(live_);
  AbandonUnreclaimable();
  again |= !offers_.empty() || !left_own_.empty();
  for (auto open = arenas_.begin(); open != arenas_.end();) {
    const bool idle = open->second.arena.use_count() == 1;
    if (!std::exchange(open->second.just_used, false) || now) {
      open = idle ? arenas_.erase(open) : std::next(open);
    } else {
      again |= idle;
      ++open;
    }
  }
  return again;
}

// A forked child has the parent's tensors, so it must be counted as a holder
// before the parent can drop them.
void SharingRegistry::BeforeFork() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  SharingRegistry& self = Get();
  self.mutex.lock();
  if (NDBRIDGE_FAULT("forked_child_holds_nothing")) return;
  for (const auto& [address, allocation] : self.allocations_) {
    allocation->during_fork = allocation->self.lock();
    if (allocation->during_fork)
      allocation->record().Join(allocation->place.generation);
  }
}

void SharingRegistry::AfterForkInParent() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  SharingRegistry& self = Get();
  for (const auto& [address, allocation] : self.allocations_)
    allocation->during_fork.reset();
  self.mutex.unlock();
}

void SharingRegistry::AfterForkInChild() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  SharingRegistry& self = Get();
  self.in_forked_child_ = true;
  self.tidying_.ResetInChild();
  self.mark_ = ProcessMark();
  self.live_ = {};
  self.successor_key_ = 0;
  SharedFile::ForgetParentsLoans();
  for (auto& [secret, open] : self.arenas_) open.arena->Disown();
  for (const auto& [address, allocation] : self.allocations_) {
    if (allocation->during_fork)
      allocation->slot = allocation->record().Sign(self.mark_, self.live_);
    allocation->during_fork.reset();
  }
  self.offers_.clear();
  self.left_own_.clear();
  self.in_forked_child_ = false;
  self.mutex.unlock();
}

}  // namespace ndbridge::inline v1::internal
