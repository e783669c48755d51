// Who holds one allocation of shared memory. A record lies in that memory
// itself, so its layout is a format between processes, and nothing in it can be
// trusted further than that a wrong value must not crash. No method waits. Any
// thread.

#ifndef NDBRIDGE_SHARING_INTERNAL_RECORD_H_
#define NDBRIDGE_SHARING_INTERNAL_RECORD_H_

#include <array>
#include <atomic>
#include <cstdint>

namespace ndbridge::inline v1::internal {

// The processes that were lately seen alive, because asking the system about
// each holder of each allocation would take long. Thread-compatible.
class LiveProcesses {
 public:
  bool IsGone(uint64_t mark);

 private:
  std::array<uint64_t, 509> marks_ = {};  // By their remainders.
};

// A process that holds the allocation is counted once. It also signs in a slot,
// so that its hold can be taken back if it dies. It counts before it signs, and
// the other way round as it leaves, so a death in between only wastes the
// allocation.
class AllocationRecord {
 public:
  static constexpr uint32_t kSlots = 18;
  static constexpr uint32_t kNoSlot = kSlots;  // When all of them are taken.

  // For the creator: describes a new allocation, of which it is the one holder.
  // Returns the generation, which tells it from the record's earlier
  // allocations.
  uint32_t Begin(uint64_t offset, uint64_t bytes);

  uint64_t offset() const { return offset_; }
  uint64_t bytes() const { return bytes_; }

  // Counts one more holder, unless the last has left.
  bool Join(uint32_t generation);
  // Returns the slot. `mark` is this process's.
  uint32_t Sign(uint64_t mark, LiveProcesses& live);
  void Leave(uint32_t slot);

  // Leaves on behalf of those that have died.
  void DropDeadHolders(LiveProcesses& live);
  bool IsHeld() const;
  // Whether it has holders, none of whom has signed.
  bool HasOnlyUnknownHolders() const;

  // If nobody holds the allocation, gets the sole right to its memory, which
  // lasts until Begin or Unseize.
  bool Seize(uint32_t generation);
  void Unseize(uint32_t generation);

  // The handles that a holder has sent, and that nobody has received yet.
  void AddOffer(uint32_t slot) { ++offers_[slot]; }
  void TakeOffer(uint32_t slot);
  bool HasOffers(uint32_t slot) const { return offers_[slot] != 0; }

 private:
  // The generation in the upper half, and the holders in the lower.
  std::atomic<uint64_t> state_;
  std::atomic<uint64_t> offset_;
  std::atomic<uint64_t> bytes_;
  std::atomic<uint64_t> marks_[kSlots];
  std::atomic<uint32_t> offers_[kSlots + 1];
  [[maybe_unused]] uint32_t unused_[3];
};

static_assert(sizeof(AllocationRecord) == 256);
static_assert(std::atomic<uint64_t>::is_always_lock_free);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_SHARING_INTERNAL_RECORD_H_
