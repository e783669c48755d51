#include "ndbridge/device/internal/staging.h"

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/status_macros.h"

namespace ndbridge::inline v1::internal {

struct StagingBuffer::Slot {
  void* memory = nullptr;  // Never freed.
  bool taken = false;
  bool used = false;  // By work that may be unfinished.
  Event done;         // That work's. Null if recording it failed.
  uint64_t turn = 0;  // When it was last taken.
};

struct StagingBuffer::Pool {
  // An idle buffer, else a new one, else the one whose work began first.
  Slot* Choose(Gpu& gpu) {
    Slot* oldest = nullptr;
    for (Slot& slot : slots) {
      if (slot.taken) continue;
      if (slot.done == nullptr || !gpu.IsPending(*slot.done)) return &slot;
      if (oldest == nullptr || slot.turn < oldest->turn) oldest = &slot;
    }
    return oldest;
  }

  int64_t bytes;
  std::vector<Slot> slots;
  std::mutex mutex;
  std::condition_variable returned;

  uint64_t turns = 0;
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
    std::unique_lock lock(pool.mutex);
    pool.returned.wait(lock, [&] {
      slot_ = pool.Choose(gpu_);
      return slot_ != nullptr || !may_wait;
    });
    if (slot_ == nullptr) return absl::OkStatus();
    slot_->taken = true;
    slot_->turn = ++pool.turns;
  }
  if (slot_->memory == nullptr) {
    NDBRIDGE_ASSIGN_OR_RETURN(slot_->memory, gpu_.AllocatePinned(pool.bytes));
  }
  return NDBRIDGE_FAULT("staging_buffer_reused_early") ? absl::OkStatus()
                                                       : Wait();
}

void StagingBuffer::GiveBack() {
  if (slot_ == nullptr) return;
  const std::lock_guard lock(pool_->mutex);
  std::exchange(slot_, nullptr)->taken = false;
  pool_->returned.notify_one();
}

char* StagingBuffer::data() const {
  return slot_ != nullptr ? static_cast<char*>(slot_->memory) : nullptr;
}

absl::Status StagingBuffer::Use(Stream stream,
                                absl::FunctionRef<absl::Status()> enqueue) {
  slot_->used = true;
  NDBRIDGE_RETURN_IF_ERROR(enqueue());
  NDBRIDGE_ASSIGN_OR_RETURN(slot_->done, gpu_.Record(stream));
  return absl::OkStatus();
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
