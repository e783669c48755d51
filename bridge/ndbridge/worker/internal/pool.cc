#include "ndbridge/worker/internal/pool.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/background.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr int kMostWorkers = 1024;
// The first restart is immediate. The pause then doubles from the first of
// these to the second, until a worker answers a call or lives for the third.
constexpr std::chrono::milliseconds kFirstBackOff{50};
constexpr std::chrono::milliseconds kLastBackOff{5000};
constexpr std::chrono::seconds kHealthyLife{10};

// For another thread. Abseil counts a status's references inside its own
// library, where ThreadSanitizer would not see that, and report a race.
absl::Status Unshared(const absl::Status& status) {
  return status.ok() ? status : WithMessage(status, status.message());
}

absl::Status NoThreadError() {
  return CatchNoMemory(
      [] { return MemoryError("cannot start a thread for a worker"); });
}

}  // namespace

ProcessPool::ProcessPool(int size, Launch launch)
    : launch_(std::move(launch)), size_(size), host_(ProcessId()) {
  for (int slot = 0; slot < size; ++slot) slots_.push_back({this, slot});
}

template <void (ProcessPool::*kMethod)(int)>
void ProcessPool::RunFor(void* slot) {
  const Slot& place = *static_cast<Slot*>(slot);
  (*place.pool->shared_from_this().*kMethod)(place.index);
}

absl::StatusOr<std::shared_ptr<ProcessPool>> ProcessPool::Start(
    int size, const WorkerOptions& options) {
  if (size < 1 || size > kMostWorkers) {
    return ValueError("a pool has from 1 to ", kMostWorkers, " workers, not ",
                      size);
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Launch launch, PlanLaunch(options));
  KeepLoaded();
  auto pool = std::make_shared<ProcessPool>(size, std::move(launch));
  absl::Status status = CatchNoMemory([&] { return pool->StartSupervisors(); });
  if (status.ok()) return pool;
  pool->Shutdown().IgnoreError();
  return status;
}

absl::Status ProcessPool::StartSupervisors() {
  const MutexLock lock(mutex_);
  for (Slot& slot : slots_) {
    if (!StartThread("ndbridge-worker", RunFor<&ProcessPool::Supervise>, &slot))
      return NoThreadError();
    ++supervisors_;
  }
  for (const Slot& slot : slots_) {
    changed_.wait(mutex_, [&] { return slot.tried; });
    NDBRIDGE_RETURN_IF_ERROR(Unshared(slot.start_error));
  }
  return absl::OkStatus();
}

void ProcessPool::Supervise(int slot) {
  for (std::chrono::milliseconds back_off{0}; !stop_.cancelled();) {
    if (RunProcess(slot)) back_off = {};
    const MutexLock lock(mutex_);
    changed_.wait_for(mutex_, back_off, [&] { return stop_.cancelled(); });
    back_off = std::clamp(2 * back_off, kFirstBackOff, kLastBackOff);
  }
  const MutexLock lock(mutex_);
  --supervisors_;
  changed_.notify_all();
}

// Starts a process, and watches it to its end. Returns whether it was healthy.
bool ProcessPool::RunProcess(int slot) {
  auto started = CatchNoMemory([&] { return WorkerProcess::Start(launch_); });
  MutexLock lock(mutex_);
  if (!started.ok()) {
    FinishStart(slot, std::move(started).status());
    return false;
  }
  WorkerProcess& process = **started;
  Slot& place = slots_[slot];
  place.process = &process;
  place.use = Use::kHandshake;
  if (!RunInBackground(RunFor<&ProcessPool::Handshake>, &place)) {
    process.Kill();
    FinishStart(slot, NoThreadError());
  }
  lock.unlock();
  int64_t replies = -1;
  process.child().Watch([&] {
    const int64_t before = std::exchange(replies, process.replies());
    MutexLock ticking(mutex_);
    if (Dispatch(slot, /*idle=*/replies == before)) return;
    // A late call must meet its end even when the system is out of threads.
    place.use = Use::kMaintenance;
    ticking.unlock();
    Maintain(slot);
  });
  lock.lock();
  changed_.wait(mutex_, [&] { return place.use == Use::kFree; });
  place.process = nullptr;
  return place.start_error.ok() &&
         (process.replies() > place.preload_replies ||
          CallOptions::Clock::now() >= place.healthy_from);
}

void ProcessPool::Handshake(int slot) {
  MutexLock lock(mutex_);
  Slot& place = slots_[slot];
  WorkerProcess& process = *place.process;
  place.updates.clear();
  lock.unlock();
  absl::Status error = CatchNoMemory([&] {
    MutexLock copying(mutex_);
    const Preloads preloads = preloads_;
    copying.unlock();
    NDBRIDGE_RETURN_IF_ERROR(process.Handshake(
        launch_, {After(launch_.options.start_limit), &stop_}));
    if (!NDBRIDGE_FAULT("restarted_worker_loads_nothing"))
      LoadAll(preloads, slot, process, &stop_);
    return absl::OkStatus();
  });
  if (!error.ok()) process.Kill();
  lock.lock();
  place.healthy_from = After(kHealthyLife);
  place.preload_replies = process.replies();
  FinishStart(slot, std::move(error));
}

void ProcessPool::FinishStart(int slot, absl::Status error) {
  slots_[slot].tried = true;
  slots_[slot].start_error = std::move(error);
  slots_[slot].use = Use::kFree;
  Dispatch(slot);
  WakeAll();
}

void ProcessPool::LoadAll(const Preloads& preloads, int slot,
                          WorkerProcess& process,
                          const Cancellation* stop) const {
  for (const std::weak_ptr<Preload>& each : preloads) {
    const std::shared_ptr<Preload> preload = each.lock();
    if (preload == nullptr || !process.serves()) continue;
    preload->LoadInto(process, slot,
                      {After(launch_.options.start_limit), stop});
    process.FinishLateCall(stop);
  }
}

// Finishes a late call and runs the updates. With neither, it sends an empty
// request, at which the worker releases what the host has dropped.
void ProcessPool::Maintain(int slot) {
  MutexLock lock(mutex_);
  WorkerProcess& process = *slots_[slot].process;
  Preloads updates = std::exchange(slots_[slot].updates, {});
  if (stop_.cancelled()) updates.clear();
  lock.unlock();
  if (updates.empty() && !process.is_late()) {
    CatchNoMemory([&] {
      return process.Ask(Command::kNothing, 0, kNoValues,
                         {After(launch_.options.start_limit)});
    }).IgnoreError();
  }
  process.FinishLateCall(nullptr);
  LoadAll(updates, slot, process, nullptr);
  EndTurn(slot);
}

void ProcessPool::EndTurn(int slot) {
  const MutexLock lock(mutex_);
  slots_[slot].use = Use::kFree;
  Dispatch(slot);
  // The supervisor may be waiting to empty the slot.
  if (!slots_[slot].process->serves()) changed_.notify_all();
}

// Gives a free slot its next use. `idle` says that no call has ended lately.
// Returns false if maintenance is due, but the system refuses a thread for it.
bool ProcessPool::Dispatch(int slot, bool idle) {
  Slot& place = slots_[slot];
  WorkerProcess* const process = place.process;
  if (place.use != Use::kFree || process == nullptr || !process->serves())
    return true;
  if (stop_.cancelled() && !process->is_late()) {
    process->Quit();
    return true;
  }
  // A worker that gets no more calls would never release anything.
  if (process->is_late() || !place.updates.empty() ||
      (idle && process->has_pending_releases())) {
    if (!RunInBackground(RunFor<&ProcessPool::Maintain>, &place)) return false;
    place.use = Use::kMaintenance;
    return true;
  }
  const auto next = std::ranges::find_if(queue_, [&](const Waiter* waiter) {
    return waiter->slot == slot || waiter->slot == kAnySlot;
  });
  if (next == queue_.end()) return true;
  place.use = Use::kCall;
  (*next)->slot = slot;
  (*next)->granted = true;
  (*next)->wake.notify_one();
  queue_.erase(next);
  return true;
}

// A call that waits only for short maintenance does not count.
bool ProcessPool::QueueIsFull() const {
  const auto over = std::ssize(queue_) - launch_.options.max_queued;
  return over >= 0 &&
         over >= std::ranges::count_if(slots_, [](const Slot& slot) {
           return slot.use == Use::kMaintenance && !slot.process->is_late();
         });
}

int ProcessPool::FreeSlot(int wanted) const {
  for (int slot = std::max(wanted, 0); slot < size_; ++slot) {
    const Slot& place = slots_[slot];
    if (place.use == Use::kFree && place.process != nullptr &&
        place.process->serves() && !place.process->is_late() &&
        place.updates.empty()) {
      return slot;
    }
    if (wanted != kAnySlot) break;
  }
  return kAnySlot;
}

// Fails if there is no point in waiting for that slot.
absl::Status ProcessPool::CheckAvailable(int wanted) const {
  if (stop_.cancelled()) return RuntimeError("the worker has been shut down");
  if (wanted != kAnySlot) return Unshared(slots_[wanted].start_error);
  const bool any = std::ranges::any_of(
      slots_, [](const Slot& slot) { return slot.start_error.ok(); });
  return any ? absl::OkStatus() : Unshared(slots_[0].start_error);
}

void ProcessPool::WakeAll() {
  changed_.notify_all();
  for (Waiter* waiter : queue_) waiter->wake.notify_one();
}

absl::Status ProcessPool::CheckHost() const {
  if (host_ == ProcessId()) return absl::OkStatus();
  return RuntimeError("a forked child cannot use its parent's worker");
}

absl::StatusOr<ProcessPool::Turn> ProcessPool::TakeTurn(
    int wanted, const CallOptions& options, bool queue_limit) {
  NDBRIDGE_RETURN_IF_ERROR(CheckHost());
  NDBRIDGE_RETURN_IF_ERROR(CheckLimits(options));
  const MutexLock lock(mutex_);
  NDBRIDGE_RETURN_IF_ERROR(CheckAvailable(wanted));
  if (const int slot = FreeSlot(wanted); slot != kAnySlot) {
    slots_[slot].use = Use::kCall;
    return Turn(this, slot, slots_[slot].process);
  }
  if (queue_limit && QueueIsFull()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("no worker is free, and the queue is at its limit of ",
                     launch_.options.max_queued, " calls"));
  }
  Waiter waiter = {wanted};
  const auto place = queue_.insert(queue_.end(), &waiter);
  // A waiter that has been granted a turn is out of the queue already.
  const absl::Cleanup leave = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (!waiter.granted) queue_.erase(place);
  };
  for (;;) {
    waiter.wake.wait_until(mutex_, NextLook(options));
    if (waiter.granted)
      return Turn(this, waiter.slot, slots_[waiter.slot].process);
    NDBRIDGE_RETURN_IF_ERROR(CheckAvailable(wanted));
    if (const absl::Status limit = CheckLimits(options); !limit.ok())
      return WithContext(limit, "in the worker's queue");
  }
}

void ProcessPool::AddPreload(std::weak_ptr<Preload> preload) {
  if (host_ != ProcessId()) return;
  const MutexLock lock(mutex_);
  if (preloads_.size() == preloads_.capacity())
    std::erase_if(preloads_, [](const auto& each) { return each.expired(); });
  preloads_.push_back(std::move(preload));
}

void ProcessPool::AddPrelude(std::shared_ptr<Preload> prelude) {
  const MutexLock lock(mutex_);
  preloads_.insert(preloads_.begin(), prelude);
  preludes_.push_back(std::move(prelude));
}

void ProcessPool::Update(const std::shared_ptr<Preload>& preload,
                         int first_slot, int end_slot) {
  const MutexLock lock(mutex_);
  for (int slot = first_slot; slot < end_slot; ++slot) {
    Slot& place = slots_[slot];
    // Without memory, the work is left to the next call.
    CatchNoMemory([&] {
      place.updates.push_back(preload);
      return absl::OkStatus();
    }).IgnoreError();
    Dispatch(slot);
  }
}

std::string ProcessPool::SettleSources(const std::string& path,
                                       std::string sources) {
  const MutexLock lock(mutex_);
  if (const auto found = sources_.find(path); found != sources_.end())
    return found->second;
  if (!sources.empty()) sources_.emplace(path, sources);
  return sources;
}

int64_t ProcessPool::ProcessIdAt(int slot) {
  if (host_ != ProcessId()) return 0;
  const MutexLock lock(mutex_);
  const Slot& place = slots_[slot];
  if (place.process == nullptr || place.use == Use::kHandshake) return 0;
  return place.process->serves() ? place.process->id() : 0;
}

absl::Status ProcessPool::Shutdown() {
  if (host_ != ProcessId() || OtherThreadsWereEnded()) return absl::OkStatus();
  const auto limit = After(launch_.options.shutdown_limit);
  const MutexLock lock(mutex_);
  stop_.Cancel();
  for (int slot = 0; slot < size_; ++slot) Dispatch(slot);
  WakeAll();
  while (supervisors_ != 0 && CallOptions::Clock::now() < limit)
    changed_.wait_until(mutex_, limit);
  bool killed = false;
  for (const Slot& slot : slots_) {
    if (slot.process == nullptr || slot.process->child().has_ended()) continue;
    killed |= slot.start_error.ok() && slot.use != Use::kHandshake;
    slot.process->Kill();
  }
  while (supervisors_ != 0) changed_.wait(mutex_);
  if (!killed) return absl::OkStatus();
  return absl::DeadlineExceededError(
      "a worker was still running after shutdown_limit, and was killed");
}

}  // namespace ndbridge::inline v1::internal
