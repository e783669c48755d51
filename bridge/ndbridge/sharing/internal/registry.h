// What sharing.h keeps: the arenas that are open, and the blocks that are held.

#ifndef NDBRIDGE_SHARING_INTERNAL_REGISTRY_H_
#define NDBRIDGE_SHARING_INTERNAL_REGISTRY_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/sharing/internal/arena.h"

namespace ndbridge::inline v1::internal {

// This process's one hold on a block, which all its tensors share.
struct HeldBlock : absl::Span<char> {
  BlockRecord& record() const { return arena->record(place.record); }

  std::shared_ptr<Arena> arena;
  BlockPlace place;
  bool created;  // And not received, not even back from another process.
  uint32_t slot;
  std::weak_ptr<HeldBlock> self;
  std::shared_ptr<HeldBlock> during_fork;
  HeldBlock* next_released = nullptr;
};

// Failures are those of sharing.h.
class SharingRegistry {
 public:
  using Hold = std::shared_ptr<HeldBlock>;
  // A block, and the slot whose offers keep it.
  using Offers = std::map<std::pair<const HeldBlock*, uint32_t>, Hold>;

  // The one registry, which is never freed. The second gives null until the
  // first has been called.
  static SharingRegistry& Get();
  static SharingRegistry* IfUsed();

  // AddArena calls `function` from now on.
  static void OnNewArena(void (*function)());

  // Every other method needs this lock.
  std::unique_lock<std::mutex> Lock();

  // `bytes` is a multiple of Arena::kGrain. The caller commits the pages.
  absl::StatusOr<Hold> Allocate(size_t bytes);

  // Each returns null if there is none.
  Hold Find(Extent extent) const;
  std::shared_ptr<Arena> FindArena(const FileSecret& secret) const;

  absl::StatusOr<Hold> Join(std::shared_ptr<Arena> arena, uint32_t record,
                            uint32_t generation);

  // Returns the arena that was there, if another thread has come first.
  std::shared_ptr<Arena> AddArena(std::unique_ptr<Arena> arena);

  // SharedHandle::heir_key, for all of this process's handles.
  uint32_t HeirKey();

  // Keeps `block` for as long as `slot` has offers.
  void KeepOffered(const Hold& block, uint32_t slot);
  const Offers& offers() const { return offers_; }

  // Unless `now`, an arena that was just in use stays open for its next use.
  // Returns whether there is reason to come again.
  bool Tidy(bool now);

 private:
  struct OpenArena {
    std::shared_ptr<Arena> arena;
    bool just_used = true;
  };
  // A block that this process has left, and that others may hold.
  struct Left {
    std::shared_ptr<Arena> arena;
    BlockPlace place;
  };

  static void Release(HeldBlock* block);
  static void RunJanitor(void* registry);
  static void BeforeFork();
  static void AfterForkInParent();
  static void AfterForkInChild();

  void WakeJanitor();
  void CollectReleased();
  void ReclaimSome();
  void DropSomeOffers(size_t count);
  void AbandonHopeless();
  absl::StatusOr<std::shared_ptr<Arena>> Grow(size_t bytes);
  Hold Adopt(std::shared_ptr<Arena> arena, const BlockPlace& place,
             bool created);

  std::atomic<HeldBlock*> released_ = nullptr;
  std::atomic<bool> has_janitor_ = false;

  std::mutex mutex_;
  uint64_t mark_ = ProcessMark();
  uint32_t heir_key_ = 0;
  LiveProcesses live_;  // Since the last Tidy began.
  std::map<FileSecret, OpenArena> arenas_;
  std::map<uintptr_t, HeldBlock*> blocks_;  // By address.
  std::deque<Left> left_own_;
  std::vector<Left> left_others_;
  Offers offers_;
  Offers::key_type next_offer_ = {};
  size_t bytes_since_check_ = 0;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_SHARING_INTERNAL_REGISTRY_H_
