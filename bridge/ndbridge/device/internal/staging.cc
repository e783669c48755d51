#include "ndbridge/device/internal/staging.h"

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/platform/internal/mutex.h"

namespace ndbridge::inline v1::internal {

struct StagingBuffer::Slot {
  char* memory = nullptr;  // Never freed.
  bool taken = false;
  bool used = false;     // By work that may be unfinished.
  Event done;            // That work's. Null if recording it failed.
  uintptr_t stream = 0;  // That work's.
  uint64_t turn = 0;     // When that was recorded.
};

struct StagingBuffer::Pool {
  // Asks about the newest work first, which answers for the rest of its stream.
  void FindIdle(Gpu& gpu) {
    std::vector<Slot*> busy;
    for (Slot& slot : slots) {
      if (!slot.taken && slot.done != nullptr) busy.push_back(&slot);
    }
    std::ranges::sort(busy, std::greater(), &Slot::turn);
    std::vector<uintptr_t> finished;
    for (Slot* slot : busy) {
      if (std::ranges::count(finished, slot->stream) == 0) {
        if (gpu.IsPending(*slot->done)) continue;
        if (slot->stream != kPerThreadStream) finished.push_back(slot->stream);
      }
      slot->used = false;
      slot->done = nullptr;
    }
  }

  // An idle buffer, else a new one, else the one whose work began first.
  Slot* Choose(Gpu& gpu) {
    const auto rank = [](const Slot& slot) {
      return std::tuple(slot.taken, !slot.taken && slot.used,
                        slot.taken || slot.memory == nullptr,
                        slot.taken ? 0 : slot.turn);
    };
    Slot* best = &*std::ranges::min_element(slots, {}, rank);
    if (best->taken) return nullptr;
    if (!best->used && best->memory != nullptr) return best;
    gpu.BesideCaptures([&] { FindIdle(gpu); });
    return &*std::ranges::min_element(slots, {}, rank);
  }

  int64_t bytes;
  std::vector<Slot> slots;
  Mutex mutex;
  std::condition_variable_any returned;
  uint64_t turns ABSL_GUARDED_BY(mutex) = 0;
};

// Many small ones, so that a step's few small inputs never wait for a buffer.
struct StagingBuffer::Pools {
  Pool small = {int64_t{128} << 10, std::vector<Slot>(64)};
  Pool large = {kStagingBytes, std::vector<Slot>(8)};
};

absl::Status StagingBuffer::Take(int64_t bytes, bool may_wait) {
  auto& pools = StateOf<Pools>(gpu_);
  pool_ = bytes <= pools.small.bytes ? &pools.small : &pools.large;
  Pool& pool = *pool_;
  {
    const MutexLock lock(pool.mutex);
    // The small ones are pinned as one piece.
    if (&pool == &pools.small && pool.slots[0].memory == nullptr) {
      NDBRIDGE_ASSIGN_OR_RETURN(
          void* all, gpu_.AllocatePinned(pool.bytes * pool.slots.size()));
      for (size_t i = 0; i < pool.slots.size(); ++i)
        pool.slots[i].memory = static_cast<char*>(all) + i * pool.bytes;
    }
    pool.returned.wait(pool.mutex, [&] {
      slot_ = pool.Choose(gpu_);
      return slot_ != nullptr || !may_wait;
    });
    if (slot_ == nullptr) return absl::OkStatus();
    slot_->taken = true;
  }
  if (slot_->memory == nullptr) {
    NDBRIDGE_ASSIGN_OR_RETURN(void* memory, gpu_.AllocatePinned(pool.bytes));
    slot_->memory = static_cast<char*>(memory);
  }
  return NDBRIDGE_FAULT("staging_buffer_reused_early") ? absl::OkStatus()
                                                       : Wait();
}

void StagingBuffer::GiveBack() {
  if (slot_ == nullptr) return;
  const MutexLock lock(pool_->mutex);
  std::exchange(slot_, nullptr)->taken = false;
  pool_->returned.notify_one();
}

char* StagingBuffer::data() const {
  return slot_ != nullptr ? slot_->memory : nullptr;
}

absl::StatusOr<Event> StagingBuffer::Use(
    Stream stream, absl::FunctionRef<absl::Status()> enqueue) {
  slot_->used = true;
  slot_->done = nullptr;
  NDBRIDGE_RETURN_IF_ERROR(enqueue());
  // Under the lock, so that the turns are in the order of the events.
  const MutexLock lock(pool_->mutex);
  NDBRIDGE_ASSIGN_OR_RETURN(slot_->done, gpu_.Record(stream));
  slot_->stream = stream.handle;
  slot_->turn = ++pool_->turns;
  return slot_->done;
}

absl::Status StagingBuffer::Wait() {
  if (!std::exchange(slot_->used, false)) return absl::OkStatus();
  if (const Event done = std::exchange(slot_->done, nullptr)) {
    return done->Wait();
  }
  gpu_.Finish();
  return absl::OkStatus();
}

}  // namespace ndbridge::inline v1::internal
