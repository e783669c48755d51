// One item for each slot of a pool, whose size may change.

#ifndef NDBRIDGE_WORKER_INTERNAL_PER_SLOT_H_
#define NDBRIDGE_WORKER_INTERNAL_PER_SLOT_H_

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "ndbridge/worker/internal/pool.h"

namespace ndbridge::inline v1::internal {

// An item never moves, and belongs to whoever has its slot's turn. Threads may
// use different items at once.
template <class Item>
class PerSlot {
 public:
  PerSlot() = default;
  PerSlot(const PerSlot&) = delete;
  ~PerSlot() {
    for (Item* block : blocks_) delete[] block;
  }

  // It may throw std::bad_alloc.
  Item& operator[](int slot) {
    const size_t number = size_t{static_cast<uint32_t>(slot)} + 1;
    const size_t length = std::bit_floor(number);
    std::atomic<Item*>& block = blocks_[std::countr_zero(length)];
    Item* items = block;
    if (items == nullptr) {
      auto made = std::make_unique<Item[]>(length);
      if (block.compare_exchange_strong(items, made.get()))
        items = made.release();
    }
    return items[number - length];
  }

 private:
  // Each is twice as long as the one before.
  std::atomic<Item*> blocks_[std::bit_width(size_t{kMostWorkers})] = {};
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_PER_SLOT_H_
