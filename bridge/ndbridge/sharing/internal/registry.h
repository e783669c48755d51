// What sharing.h keeps: the arenas that are open, and the allocations that are
// held.

#ifndef NDBRIDGE_SHARING_INTERNAL_REGISTRY_H_
#define NDBRIDGE_SHARING_INTERNAL_REGISTRY_H_

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/platform/internal/atomic_stack.h"
#include "ndbridge/platform/internal/background.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/sharing/internal/arena.h"

namespace ndbridge::inline v1::internal {

// This process's one hold on an allocation, which all its tensors share.
struct HeldAllocation : absl::Span<char> {
  AllocationRecord& record() const { return arena->record(place.record); }

  std::shared_ptr<Arena> arena;
  ArenaPlace place;
  bool created;  // And not received, not even back from another process.
  uint32_t slot;
  std::weak_ptr<HeldAllocation> self;
  std::shared_ptr<HeldAllocation> during_fork;
  HeldAllocation* next = nullptr;  // Among those that have been released.
};

// Failures are those of sharing.h.
class SharingRegistry {
 public:
  using Hold = std::shared_ptr<HeldAllocation>;
  // An allocation, and the slot whose offers keep it.
  using Offers = std::map<std::pair<const HeldAllocation*, uint32_t>, Hold>;

  // The one registry, which is never freed. The second gives null until the
  // first has been called.
  static SharingRegistry& Get();
  static SharingRegistry* IfUsed();

  // AddArena calls it, unless it is null.
  NDBRIDGE_HIDDEN static inline constinit std::atomic<void (*)()> on_new_arena =
      nullptr;

  Mutex mutex;

  // `bytes` is a multiple of Arena::kGrain. The caller commits the pages.
  absl::StatusOr<Hold> Allocate(size_t bytes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  // Each returns null if there is none.
  Hold Find(Extent extent) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  std::shared_ptr<Arena> FindArena(const FileSecret& secret) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  absl::StatusOr<Hold> Join(std::shared_ptr<Arena> arena, uint32_t record,
                            uint32_t generation)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  // Returns the arena that was there, if another thread has come first.
  std::shared_ptr<Arena> AddArena(std::unique_ptr<Arena> arena)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  // SharedHandle::successor_key, for all of this process's handles.
  uint32_t SuccessorKey() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  // Keeps `allocation` for as long as `slot` has offers.
  void KeepOffered(const Hold& allocation, uint32_t slot)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  const Offers& offers() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    return offers_;
  }

  // Unless `now`, an arena that was just in use stays open for its next use.
  // Returns whether there is reason to come again.
  bool Tidy(bool now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

 private:
  struct OpenArena {
    std::shared_ptr<Arena> arena;
    bool just_used = true;
  };
  // An allocation that this process has left, and that others may hold.
  struct Left {
    std::shared_ptr<Arena> arena;
    ArenaPlace place;
  };

  static void Release(HeldAllocation* allocation);
  static bool TidyInBackground();
  static void BeforeFork();
  static void AfterForkInParent();
  static void AfterForkInChild();

  void TidySoon();
  void CollectReleased() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void ReclaimSome() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void DropSomeOffers(size_t count) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void AbandonUnreclaimable() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  absl::StatusOr<std::shared_ptr<Arena>> Grow(size_t bytes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  Hold Adopt(std::shared_ptr<Arena> arena, const ArenaPlace& place,
             bool created) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  AtomicStack<HeldAllocation> released_;
  PeriodicTask tidying_{std::chrono::milliseconds(500), TidyInBackground};
  bool in_forked_child_ = false;  // In its handler, where no thread may start.

  uint64_t mark_ ABSL_GUARDED_BY(mutex) = ProcessMark();
  uint32_t successor_key_ ABSL_GUARDED_BY(mutex) = 0;
  LiveProcesses live_ ABSL_GUARDED_BY(mutex);  // Since the last Tidy began.
  std::map<FileSecret, OpenArena> arenas_ ABSL_GUARDED_BY(mutex);
  std::map<uintptr_t, HeldAllocation*> allocations_
      ABSL_GUARDED_BY(mutex);  // By address.
  std::deque<Left> left_own_ ABSL_GUARDED_BY(mutex);
  std::vector<Left> left_others_ ABSL_GUARDED_BY(mutex);
  Offers offers_ ABSL_GUARDED_BY(mutex);
  Offers::key_type next_offer_ ABSL_GUARDED_BY(mutex) = {};
  size_t bytes_since_check_ ABSL_GUARDED_BY(mutex) = 0;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_SHARING_INTERNAL_REGISTRY_H_
