// Each slot has a supervisor thread, which starts and watches its processes.
//
// A supervisor never talks to its process, because it must go on reading the
// error output. Callers do that themselves, and tasks in the background do it
// for the handshake and for the maintenance between calls.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/platform/internal/background.h"
#include "ndbridge/platform/internal/resident_memory.h"
#include "ndbridge/worker/internal/pool.h"

namespace ndbridge::inline v1::internal {
namespace {

// The first restart is immediate. The pause then doubles from the first of
// these to the second, until a worker answers a call or lives for the third.
constexpr std::chrono::milliseconds kFirstBackOff{50};
constexpr std::chrono::milliseconds kLastBackOff{5000};
constexpr std::chrono::seconds kHealthyLife{10};
// The least time between two readings of a worker's memory.
constexpr std::chrono::milliseconds kWeighingPause{10};

}  // namespace

void ProcessPool::Supervise(Slot& slot) {
  MutexLock lock(mutex_);
  const auto is_over = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return stop_.cancelled() || !IsWanted(slot);
  };
  for (std::chrono::milliseconds back_off{0}; !is_over();) {
    lock.unlock();
    if (RunProcess(slot)) back_off = {};
    lock.lock();
    changed_.wait_for(mutex_, back_off, is_over);
    back_off = std::clamp(2 * back_off, kFirstBackOff, kLastBackOff);
  }
  slot.supervised = false;
  slot.replacing = false;
  changed_.notify_all();
}

// A removed worker stays for the calls that already wait for it by name.
bool ProcessPool::IsWanted(const Slot& slot) const {
  return slot.index < wanted_ ||
         std::ranges::find(queue_, slot.index, &Waiter::slot) != queue_.end();
}

// Starts a process, and watches it to its end. Returns whether it was healthy.
bool ProcessPool::RunProcess(Slot& slot) {
  SharedRetirement retirement;
  auto started = CatchNoMemory([&] {
    retirement = std::make_shared<std::atomic<Retirement>>(Retirement::kNone);
    return WorkerProcess::Start(launches_[slot.index % launches_.size()],
                                {hosts_, slot.index});
  });
  MutexLock lock(mutex_);
  slot.life = {};
  if (!started.ok()) {
    FinishStart(slot, std::move(started).status());
    return false;
  }
  WorkerProcess& process = **started;
  // Under an even load, workers would otherwise all be replaced at one moment.
  const int64_t most = options().max_calls;
  const int64_t head_start =
      slot.retirement == nullptr
          ? most / std::max(wanted_, slot.index + 1) * slot.index
          : 0;
  slot.life.calls_left =
      most == 0 ? INT64_MAX : std::max<int64_t>(most - head_start, 1);
  slot.process = &process;
  slot.retirement = retirement;
  slot.use = Use::kHandshake;
  if (!RunInBackground(RunFor<&ProcessPool::Handshake>, &slot)) {
    process.Kill();
    FinishStart(slot, NoThreadError());
  }
  lock.unlock();
  int64_t replies = -1;
  process.child().Watch([&] {
    const int64_t before = std::exchange(replies, process.replies());
    Tick(slot, /*idle=*/replies == before);
  });
  lock.lock();
  changed_.wait(mutex_, [&] { return slot.use == Use::kFree; });
  NoteFailure(slot);
  slot.process = nullptr;
  changed_.notify_all();
  return slot.start_error.ok() &&
         (*retirement != Retirement::kNone ||
          process.replies() > slot.life.preload_replies ||
          Clock::now() >= slot.life.healthy_from);
}

void ProcessPool::Tick(Slot& slot, bool idle) {
  if (options().max_memory != 0) Weigh(slot);
  MutexLock lock(mutex_);
  if (Clock::now() >= slot.life.kill_at) {
    slot.life.kill_at = Clock::time_point::max();
    slot.process->Kill();
  }
  const bool dispatched = Dispatch(slot, idle);
  if (options().max_memory != 0 ||
      slot.life.kill_at != Clock::time_point::max()) {
    slot.process->child().RequestTick();
  }
  if (dispatched) return;
  // A late call must meet its end even when the system is out of threads.
  slot.use = Use::kMaintenance;
  lock.unlock();
  Maintain(slot);
}

void ProcessPool::Handshake(Slot& slot) {
  WorkerProcess& process = *slot.process;
  absl::Status load_error;
  absl::Status error = CatchNoMemory([&] {
    MutexLock copying(mutex_);
    slot.updates.clear();
    const Preloads preloads = preloads_;
    copying.unlock();
    NDBRIDGE_RETURN_IF_ERROR(
        process.Handshake(launches_[slot.index % launches_.size()],
                          {After(options().start_limit), &stop_}));
    if (!NDBRIDGE_FAULT("restarted_worker_loads_nothing"))
      load_error = LoadAll(preloads, slot.index, process, &stop_);
    return absl::OkStatus();
  });
  if (!error.ok()) process.Kill();
  const int64_t memory_limit = error.ok() ? MemoryLimitOf(process) : 0;
  const MutexLock lock(mutex_);
  slot.life.healthy_from = After(kHealthyLife);
  slot.life.preload_replies = process.replies();
  slot.life.memory_limit = memory_limit;
  slot.load_error = std::move(load_error);
  FinishStart(slot, std::move(error));
}

void ProcessPool::FinishStart(Slot& slot, absl::Status error) {
  slot.tried = true;
  slot.replacing = false;
  slot.start_error = std::move(error);
  slot.use = Use::kFree;
  if (!slot.start_error.ok()) {
    NoteFailure(slot);
    ReviewQueue();
  }
  Dispatch(slot);
  changed_.notify_all();
}

// For a process that has ended or has not started. It counts each only once.
void ProcessPool::NoteFailure(Slot& slot) {
  if (stop_.cancelled() || std::exchange(slot.life.failure_is_counted, true))
    return;
  if (slot.start_error.ok() && *slot.retirement != Retirement::kNone) return;
  ++slot.history.restarts;
  last_failed_ = slot.index;
  slot.history.last_failure = CatchNoMemory([&] {
    if (!slot.start_error.ok()) return Unshared(slot.start_error);
    return absl::UnavailableError(absl::StrCat(
        "worker ", slot.index, " ", slot.process->child().Describe()));
  });
}

// Returns the first error.
absl::Status ProcessPool::LoadAll(const Preloads& preloads, int slot,
                                  WorkerProcess& process,
                                  const Cancellation* stop) const {
  absl::Status status;
  for (const std::weak_ptr<Preload>& each : preloads) {
    const std::shared_ptr<Preload> preload = each.lock();
    if (preload == nullptr || !process.serves()) continue;
    status.Update(
        preload->LoadInto(process, slot, {After(options().start_limit), stop}));
    process.FinishLateCall(stop);
  }
  return status;
}

// Finishes a late call and runs the updates. With neither, it sends an empty
// request, at which the worker releases what the host has dropped.
void ProcessPool::Maintain(Slot& slot) {
  MutexLock lock(mutex_);
  const Turn turn(slot);
  WorkerProcess& process = turn.process();
  Preloads updates = std::exchange(slot.updates, {});
  if (stop_.cancelled()) updates.clear();
  lock.unlock();
  if (updates.empty() && !process.is_late()) {
    CatchNoMemory([&] {
      return process.Ask(Command::kNothing, 0, kNoValues,
                         {After(options().start_limit)});
    }).IgnoreError();
  }
  process.FinishLateCall(nullptr);
  LoadAll(updates, slot.index, process, nullptr).IgnoreError();
}

// A limit that a new process has reached already would end each in turn.
int64_t ProcessPool::MemoryLimitOf(const WorkerProcess& process) {
  const int64_t limit = options().max_memory;
  const int64_t fresh = limit != 0 ? OwnResidentBytes(process.id()) : 0;
  if (limit == 0 || fresh < limit) return limit;
  if (!has_warned_of_memory_.exchange(true)) {
    std::fprintf(stderr,
                 "ndbridge: a new worker has %.0f bytes, which is over "
                 "max_memory, so it is replaced only once it has grown by "
                 "half\n",
                 static_cast<double>(fresh));
  }
  return fresh + fresh / 2;
}

// Marks a process for replacement if it has reached its memory limit.
void ProcessPool::Weigh(Slot& slot) {
  MutexLock lock(mutex_);
  if (slot.replacing || !slot.IsReady() ||
      Clock::now() < slot.life.next_weighing)
    return;
  slot.life.next_weighing = After(kWeighingPause);
  const SharedRetirement weighed = slot.retirement;
  const int64_t id = slot.process->id();
  const int64_t limit = slot.life.memory_limit;
  lock.unlock();
  const int64_t excess = OwnResidentBytes(id) - limit;
  if (excess < 0) return;
  lock.lock();
  // The last worker that serves goes on for a while, until another is back.
  const bool is_last =
      size_ > 1 && std::all_of(slots_.begin(), slots_.begin() + size_,
                               [&](const Slot& each) {
                                 return each.replacing || &each == &slot;
                               });
  if (slot.retirement == weighed && (!is_last || excess >= limit / 4))
    slot.replacing = true;
}

// For a process that serves, and whose turn is free.
bool ProcessPool::RetireIfDue(Slot& slot) {
  const Retirement why = stop_.cancelled() ? Retirement::kShutdown
                         : !IsWanted(slot) ? Retirement::kRemoved
                         : slot.replacing  ? Retirement::kReplaced
                                           : Retirement::kNone;
  if (why == Retirement::kNone || slot.Running() != 0) return false;
  *slot.retirement = why;
  slot.history.replaced += why == Retirement::kReplaced;
  // Shutdown does its own killing, so that it can report that.
  if (why != Retirement::kShutdown)
    slot.life.kill_at = After(options().shutdown_limit);
  slot.process->Quit();
  return true;
}

}  // namespace ndbridge::inline v1::internal
