// One queue holds all that wait for a turn, in the order of their coming.
// Whatever frees a slot dispatches it, so no waiter ever suits a free slot.

#include <algorithm>
#include <condition_variable>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/background.h"
#include "ndbridge/worker/internal/pool.h"

namespace ndbridge::inline v1::internal {

absl::StatusOr<ProcessPool::Turn> ProcessPool::TakeTurn(
    int slot, const CallOptions& options, Use use) {
  NDBRIDGE_RETURN_IF_ERROR(CheckMayWait(slot));
  NDBRIDGE_RETURN_IF_ERROR(CheckLimits(options));
  const MutexLock lock(mutex_);
  Waiter waiter = {slot, use};
  NDBRIDGE_RETURN_IF_ERROR(Admit(waiter));
  if (waiter.queued) AwaitTurn(waiter, options);
  if (waiter.granted == nullptr) return std::move(waiter.refusal);
  return Turn(*waiter.granted);
}

void ProcessPool::AwaitTurn(Waiter& waiter, const CallOptions& options) {
  absl::Status error = CatchNoMemory([&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    std::condition_variable_any wake;
    waiter.wake = &wake;
    while (waiter.queued) {
      wake.wait_until(mutex_, NextLook(options));
      RefuseAtLimit(waiter, options);
    }
    return absl::OkStatus();
  });
  waiter.wake = nullptr;
  if (waiter.queued) Refuse(waiter, std::move(error));
}

void ProcessPool::EndTurn(const Turn& turn) {
  Slot& slot = *turn.slot_;
  const bool is_call = turn.use_ >= Use::kObject;
  if (is_call && options().max_memory != 0) Weigh(slot);
  const MutexLock lock(mutex_);
  slot.history.calls += is_call;
  if (turn.is_pending_) {
    --slot.pending;
  } else {
    slot.use = Use::kFree;
  }
  Dispatch(slot);
}

void ProcessPool::LeavePending(Turn& turn) {
  Slot& slot = *turn.slot_;
  const MutexLock lock(mutex_);
  turn.is_pending_ = true;
  ++slot.pending;
  slot.use = Use::kFree;
  Dispatch(slot);
}

// Fails if there is no point in waiting for that slot.
absl::Status ProcessPool::CheckAvailable(int slot) const {
  if (stop_.cancelled()) return RuntimeError("the worker has been shut down");
  if (slot != kAnySlot) return Unshared(slots_[slot].start_error);
  for (int i = 1; i < size_; ++i) {
    if (slots_[i].start_error.ok()) return absl::OkStatus();
  }
  return Unshared(slots_[0].start_error);
}

// Grants a turn to a new waiter, or queues it, or fails.
absl::Status ProcessPool::Admit(Waiter& waiter) {
  if (waiter.slot >= size_ && !stop_.cancelled()) return RemovedError();
  NDBRIDGE_RETURN_IF_ERROR(CheckAvailable(waiter.slot));
  const bool is_call = waiter.use != Use::kLoad;
  if (is_call && draining_) {
    return absl::UnavailableError(
        "the worker refuses new calls, because Drain has been called; Resume "
        "ends that");
  }
  if (Slot* slot = FreeSlot(waiter))
    return Grant(*slot, waiter) ? absl::OkStatus() : NoThreadError();
  if (is_call && QueueIsFull()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("no worker is free, and the queue is at its limit of ",
                     options().max_queued, " calls"));
  }
  waiter.place = queue_.insert(queue_.end(), &waiter);
  waiter.queued = true;
  queued_others_ += waiter.use != Use::kFunction;
  return absl::OkStatus();
}

bool ProcessPool::TakesFunctions(const Slot& slot) const {
  return !slot.replacing && slot.pending < options().max_concurrent;
}

// An operation on an Object may be what the pending calls are waiting for.
bool ProcessPool::Suits(const Slot& slot, const Waiter& waiter) const {
  return (waiter.slot == kAnySlot ? slot.index < size_
                                  : slot.index == waiter.slot) &&
         (waiter.use != Use::kFunction || TakesFunctions(slot));
}

// The least busy one, or null.
ProcessPool::Slot* ProcessPool::FreeSlot(const Waiter& waiter) {
  const int end = waiter.slot == kAnySlot ? size_.load() : waiter.slot + 1;
  Slot* best = nullptr;
  for (int i = std::max(waiter.slot, 0); i < end; ++i) {
    Slot& slot = slots_[i];
    if (slot.use != Use::kFree || !slot.IsReady() || slot.process->is_late() ||
        !slot.updates.empty() || !Suits(slot, waiter)) {
      continue;
    }
    if (slot.pending == 0) return &slot;
    if (best == nullptr || slot.pending < best->pending) best = &slot;
  }
  return best;
}

// A call that waits only for short maintenance or a replacement does not count.
bool ProcessPool::QueueIsFull() const {
  const auto over = std::ssize(queue_) - options().max_queued;
  return over >= 0 &&
         over >= std::ranges::count_if(slots_, [](const Slot& slot) {
           return slot.replacing ? slot.Running() == 0
                                 : slot.use == Use::kMaintenance &&
                                       !slot.process->is_late();
         });
}

// Returns false if the system refuses a thread for a started call.
bool ProcessPool::Grant(Slot& slot, Waiter& waiter) {
  if (waiter.started != nullptr && !HandToRunner(slot, *waiter.started))
    return false;
  Unqueue(waiter);
  waiter.granted = &slot;
  slot.use = waiter.use;
  if (waiter.use == Use::kFunction && --slot.life.calls_left == 0)
    slot.replacing = true;
  // Only a process that has been called is weighed.
  if (waiter.use != Use::kLoad &&
      slot.life.next_weighing == Clock::time_point::max()) {
    slot.life.next_weighing = {};
  }
  return true;
}

void ProcessPool::Unqueue(Waiter& waiter) {
  if (!std::exchange(waiter.queued, false)) return;
  queue_.erase(waiter.place);
  queued_others_ -= waiter.use != Use::kFunction;
  if (waiter.wake != nullptr) waiter.wake->notify_one();
  if (draining_) changed_.notify_all();
}

void ProcessPool::Refuse(Waiter& waiter, absl::Status error) {
  Unqueue(waiter);
  if (waiter.started != nullptr) return Fail(*waiter.started, std::move(error));
  waiter.refusal = std::move(error);
}

void ProcessPool::RefuseAtLimit(Waiter& waiter, const CallOptions& limits) {
  if (!waiter.queued) return;
  absl::Status error = CatchNoMemory([&] {
    const absl::Status limit = CheckLimits(limits);
    return limit.ok() ? limit : WithContext(limit, "in the worker's queue");
  });
  if (!error.ok()) Refuse(waiter, std::move(error));
}

// Refuses those that can no longer get a turn.
void ProcessPool::ReviewQueue() {
  for (auto next = queue_.begin(); next != queue_.end();) {
    Waiter& waiter = **next++;
    absl::Status error = CatchNoMemory([&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      return CheckAvailable(waiter.slot);
    });
    if (!error.ok()) Refuse(waiter, std::move(error));
  }
  changed_.notify_all();
}

// Gives a free slot its next use. `idle` says that no call has ended lately.
// Returns false if maintenance is due, but the system refuses a thread for it.
bool ProcessPool::Dispatch(Slot& slot, bool idle) {
  WorkerProcess* const process = slot.process;
  const bool serves = process != nullptr && process->serves();
  // Drain may be waiting, or the supervisor, to empty the slot.
  if (draining_ || !serves) changed_.notify_all();
  if (slot.use != Use::kFree || !serves) return true;
  // Only a tick notices the end of a late coroutine.
  if (!idle || process->late_coroutines() != 0) process->child().RequestTick();
  if (RetireIfDue(slot)) return true;
  // A worker that gets no more calls would never release anything.
  if (process->is_late() || !slot.updates.empty() ||
      (idle && process->has_pending_releases())) {
    if (!RunInBackground(RunFor<&ProcessPool::Maintain>, &slot)) return false;
    slot.use = Use::kMaintenance;
    return true;
  }
  if (queued_others_ == 0 && !TakesFunctions(slot)) return true;
  for (auto next = queue_.begin(); next != queue_.end();) {
    Waiter& waiter = **next++;
    if (!Suits(slot, waiter)) continue;
    if (Grant(slot, waiter)) break;
    Refuse(waiter, NoThreadError());
  }
  return true;
}

}  // namespace ndbridge::inline v1::internal
