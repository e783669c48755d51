// A started call has a thread only while it has a turn, and while its callback
// runs. Three kinds of task in the background serve all of a pool's:
//
// - A slot's runner makes the calls that get its turn, one after another.
// - Finishers run the callbacks of the calls that have ended. There is at most
//   one for each worker, unless they are all held up.
// - The overseer keeps the deadlines in the queue, and adds a finisher when the
//   others are held up. It sleeps while there is neither to look for.

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/background.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/worker/internal/call_state.h"
#include "ndbridge/worker/internal/host_waits.h"
#include "ndbridge/worker/internal/pool.h"

namespace ndbridge::inline v1::internal {
namespace {

// The overseer's shortest sleep. Finishers count as held up once none has begun
// a callback for this long.
constexpr std::chrono::milliseconds kOversightPause{5};

// The pool whose callbacks this thread runs.
constinit thread_local const ProcessPool* finishing_for = nullptr;

}  // namespace

// The pool's mutex guards the first three fields. The others belong to the one
// thread that is working on the call.
struct ProcessPool::Started {
  Waiter waiter;
  StartedCalls::iterator place = {};
  std::shared_ptr<PendingReply> pending = {};

  Request request;
  std::shared_ptr<CallState> state;
  std::optional<Turn> turn = {};
  absl::StatusOr<Value> result = Value();

  void Settle(absl::StatusOr<Value> reply) {
    result = CatchNoMemory([&]() -> absl::StatusOr<Value> {
      if (reply.ok()) NDBRIDGE_RETURN_IF_ERROR(CheckLimits(state->limits()));
      return std::move(reply);
    });
    turn.reset();
  }
};

absl::Status ProcessPool::StartCall(int slot, Request request,
                                    std::shared_ptr<CallState> state) {
  NDBRIDGE_RETURN_IF_ERROR(CheckHost());
  const auto call = std::make_shared<Started>(Started{
      .waiter = {slot, Use::kFunction},
      .request = std::move(request),
      .state = std::move(state),
  });
  call->waiter.started = call.get();
  call->state->OnCancel(
      [weak_pool = weak_from_this(), weak_call = std::weak_ptr(call)] {
        const auto pool = weak_pool.lock();
        const auto started = weak_call.lock();
        if (pool != nullptr && started != nullptr) pool->Cancel(*started);
      });
  call->state->CheckWaitsWith(
      [pool = hosts_.get(), slot] { return CheckMayWaitFor(pool, slot); });
  StartedCalls one = {call};
  call->place = one.begin();
  const MutexLock lock(mutex_);
  if (overseer_ == nullptr) {
    const auto oversee = [](void* pool) {
      static_cast<ProcessPool*>(pool)->Oversee();
    };
    if (!RunInBackground(oversee, this)) return NoThreadError();
    overseer_ = shared_from_this();
  }
  NDBRIDGE_RETURN_IF_ERROR(Admit(call->waiter));
  started_.splice(started_.end(), one);
  if (call->waiter.queued) {
    first_deadline_ = std::min(first_deadline_, call->state->limits().deadline);
    OverseeBy(std::max(first_deadline_, After(kOversightPause)));
  }
  return absl::OkStatus();
}

// A call that has the turn watches its own limits.
void ProcessPool::Cancel(Started& call) {
  if (host_ != ProcessId()) return;
  MutexLock lock(mutex_);
  RefuseAtLimit(call.waiter, call.state->limits());
  const std::shared_ptr<PendingReply> pending = call.pending;
  lock.unlock();
  if (pending != nullptr) pending->Cancel();
}

bool ProcessPool::HandToRunner(Slot& slot, Started& call) {
  slot.has_runner = slot.has_runner ||
                    RunInBackground(RunFor<&ProcessPool::RunStarted>, &slot);
  if (slot.has_runner) slot.started = &call;
  return slot.has_runner;
}

void ProcessPool::RunStarted(Slot& slot) {
  MutexLock lock(mutex_);
  for (bool more = true; more;) {
    Started& call = *std::exchange(slot.started, nullptr);
    call.turn.emplace(slot);
    lock.unlock();
    const bool has_ended = AskFor(call);
    lock.lock();
    more = slot.has_runner = slot.started != nullptr;
    if (has_ended) End(call, /*may_block=*/!more);
  }
}

// Gives up the call's turn. Returns false if the call is left pending.
bool ProcessPool::AskFor(Started& call) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  Turn& turn = *call.turn;
  const CallOptions& limits = call.state->limits();
  absl::StatusOr<Outcome> outcome =
      CatchNoMemory([&] { return call.request(turn, limits); });
  if (!outcome.ok()) {
    call.Settle(std::move(outcome).status());
    return true;
  }
  if (outcome->pending == nullptr) {
    call.Settle(std::move(outcome->value));
    return true;
  }
  turn.LeavePending();
  MutexLock lock(mutex_);
  call.pending = outcome->pending;
  const std::shared_ptr<Started> kept = *call.place;
  lock.unlock();
  // With these two captures alone, a std::function allocates nothing.
  const auto done = [this, &call](absl::StatusOr<Value> result) {
    const std::shared_ptr<ProcessPool> self = shared_from_this();
    call.Settle(std::move(result));
    const MutexLock ending(mutex_);
    End(call, /*may_block=*/false);
  };
  // Without the Cancellation, nothing needs to poll.
  outcome->pending->Then({limits.deadline}, done);
  if (IsCancelled(limits)) outcome->pending->Cancel();
  return false;
}

void ProcessPool::Fail(Started& call, absl::Status error) {
  call.result = std::move(error);
  End(call, /*may_block=*/false);
}

// With `may_block`, this thread may become a finisher, and so unlock the mutex.
void ProcessPool::End(Started& call, bool may_block) {
  ended_.splice(ended_.end(), started_, call.place);
  OverseeBy(After(kOversightPause));
  if (finishers_ >= size_) return;
  if (may_block) {
    FinishEnded();
  } else {
    AddFinisher();
  }
}

// Returns false if the system refuses a thread.
bool ProcessPool::AddFinisher() {
  if (next_finisher_ != nullptr) return true;
  const auto finish = [](void* argument) {
    ProcessPool& pool = *static_cast<ProcessPool*>(argument);
    std::shared_ptr<ProcessPool> kept;  // Dropped after the lock.
    const MutexLock lock(pool.mutex_);
    kept.swap(pool.next_finisher_);
    pool.FinishEnded();
  };
  if (!RunInBackground(finish, this)) return false;
  next_finisher_ = overseer_;
  return true;
}

void ProcessPool::FinishEnded() {
  ++finishers_;
  finishing_for = this;
  while (!ended_.empty()) {
    std::shared_ptr<Started> call = std::move(ended_.front());
    ended_.pop_front();
    std::shared_ptr<PendingReply> pending = std::move(call->pending);
    last_finish_ = Clock::now();
    mutex_.unlock();
    pending = nullptr;
    call->request = nullptr;
    call->state->Finish(std::move(call->result));
    call = nullptr;
    mutex_.lock();
  }
  finishing_for = nullptr;
  if (--finishers_ == 0 && (draining_ || stop_.cancelled()))
    changed_.notify_all();
}

// A callback cannot wait for itself, or for one that may be waiting for it.
bool ProcessPool::CallbacksAreDone() const {
  return finishing_for == this ||
         (started_.empty() && ended_.empty() && finishers_ == 0);
}

void ProcessPool::OverseeBy(Clock::time_point time) {
  if (time >= next_oversight_) return;
  next_oversight_ = time;
  overseer_wake_.notify_one();
}

void ProcessPool::Oversee() {
  std::shared_ptr<ProcessPool> kept;  // Dropped after the lock.
  const MutexLock lock(mutex_);
  while (!started_.empty() || !ended_.empty()) {
    const Clock::time_point now = Clock::now();
    if (now >= first_deadline_) {
      first_deadline_ = Clock::time_point::max();
      for (auto next = queue_.begin(); next != queue_.end();) {
        Waiter& waiter = **next++;
        if (waiter.started == nullptr) continue;
        const CallOptions& limits = waiter.started->state->limits();
        if (limits.deadline <= now) RefuseAtLimit(waiter, limits);
        if (waiter.queued)
          first_deadline_ = std::min(first_deadline_, limits.deadline);
      }
    }
    // Out of threads, it finishes the calls itself.
    if (!ended_.empty() && now >= last_finish_ + kOversightPause &&
        !AddFinisher()) {
      FinishEnded();
      continue;
    }
    next_oversight_ = After(kOversightPause);
    if (ended_.empty())
      next_oversight_ = std::max(next_oversight_, first_deadline_);
    while (Clock::now() < next_oversight_)
      overseer_wake_.wait_until(mutex_, NextLook({next_oversight_}));
  }
  kept.swap(overseer_);
}

}  // namespace ndbridge::inline v1::internal
