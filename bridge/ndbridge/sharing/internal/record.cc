#include "ndbridge/sharing/internal/record.h"

#include <algorithm>
#include <cstdint>

#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/platform/internal/process.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr uint32_t kSeized = UINT32_MAX;

uint64_t RecordState(uint32_t generation, uint32_t holders) {
  return uint64_t{generation} << 32 | holders;
}

}  // namespace

bool LiveProcesses::IsGone(uint64_t mark) {
  uint64_t& seen = marks_[mark % marks_.size()];
  if (seen == mark) return false;
  if (ProcessIsGone(mark)) return true;
  seen = mark;
  return false;
}

uint32_t AllocationRecord::Begin(uint64_t offset, uint64_t bytes) {
  const auto generation = static_cast<uint32_t>(state_ >> 32) + 1;
  offset_.store(offset, std::memory_order_relaxed);
  bytes_.store(bytes, std::memory_order_relaxed);
  for (auto& count : offers_) count.store(0, std::memory_order_relaxed);
  state_ = RecordState(generation, 1);
  return generation;
}

bool AllocationRecord::Join(uint32_t generation) {
  uint64_t state = state_;
  while (state > RecordState(generation, 0) &&
         state < RecordState(generation, kSeized - 1)) {
    if (state_.compare_exchange_weak(state, state + 1)) return true;
  }
  return false;
}

uint32_t AllocationRecord::Sign(uint64_t mark, LiveProcesses& live) {
  for (const bool last_try : {false, true}) {
    if (last_try) DropDeadHolders(live);
    for (uint32_t slot = 0; slot < kSlots; ++slot) {
      uint64_t nobody = 0;
      if (!HasOffers(slot) &&
          marks_[slot].compare_exchange_strong(nobody, mark))
        return slot;
    }
  }
  return kNoSlot;
}

void AllocationRecord::Leave(uint32_t slot) {
  if (slot == kNoSlot || marks_[slot].exchange(0) != 0) --state_;
}

void AllocationRecord::DropDeadHolders(LiveProcesses& live) {
  if (NDBRIDGE_FAULT("dead_holders_stay")) return;
  for (auto& slot : marks_) {
    if (uint64_t mark = slot; mark != 0 && live.IsGone(mark) &&
                              slot.compare_exchange_strong(mark, 0)) {
      --state_;
    }
  }
}

bool AllocationRecord::IsHeld() const {
  const auto holders = static_cast<uint32_t>(state_);
  return holders != 0 && holders != kSeized;
}

bool AllocationRecord::HasOnlyUnknownHolders() const {
  return IsHeld() && std::ranges::all_of(
                         marks_, [](const auto& mark) { return mark == 0; });
}

bool AllocationRecord::Seize(uint32_t generation) {
  uint64_t unheld = RecordState(generation, 0);
  return state_.compare_exchange_strong(unheld,
                                        RecordState(generation, kSeized));
}

void AllocationRecord::Unseize(uint32_t generation) {
  state_ = RecordState(generation, 0);
}

void AllocationRecord::TakeOffer(uint32_t slot) {
  uint32_t count = offers_[slot];
  while (count != 0 && !offers_[slot].compare_exchange_weak(count, count - 1)) {
  }
}

}  // namespace ndbridge::inline v1::internal
