#include "ndbridge/worker/internal/pool.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/cord.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr int kMostWorkers = 1024;
constexpr std::chrono::milliseconds kTendPause{100};
// The first restart is immediate. The pause then doubles from the first of
// these to the second, until a worker answers a call or lives for the third.
constexpr std::chrono::milliseconds kFirstBackOff{50};
constexpr std::chrono::milliseconds kLastBackOff{5000};
constexpr std::chrono::seconds kHealthyLife{10};

struct KeeperStart {
  std::shared_ptr<Crew> crew;
  int seat;
};

// For another thread. Abseil counts a status's references inside its own
// library, where ThreadSanitizer would not see that, and report a race.
absl::Status Unshared(const absl::Status& status) {
  absl::Status copy(status.code(), status.message());
  status.ForEachPayload([&](absl::string_view url, const absl::Cord& payload) {
    SetPayload(copy, url, std::string(payload));
  });
  return copy;
}

}  // namespace

Crew::Crew(int size, Launch launch)
    : launch_(std::move(launch)), host_(ProcessId()), seats_(size) {}

absl::StatusOr<std::shared_ptr<Crew>> Crew::Start(
    int size, const WorkerOptions& options) {
  if (size < 1 || size > kMostWorkers) {
    return ValueError("a pool has from 1 to ", kMostWorkers, " workers, not ",
                      size);
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Launch launch, PlanLaunch(options));
  KeepLoaded();
  auto crew = std::make_shared<Crew>(size, std::move(launch));
  Lock lock(crew->mutex_);
  absl::Status status;
  for (int seat = 0; seat < size && status.ok(); ++seat) {
    auto* start = new (std::nothrow) KeeperStart{crew, seat};
    if (start != nullptr && StartThread("ndbridge-keeper", RunKeeper, start)) {
      ++crew->keepers_;
    } else {
      delete start;
      status = MemoryError("cannot start a thread for a worker");
    }
  }
  for (const Seat& seat : crew->seats_) {
    if (!status.ok()) break;
    crew->changed_.wait(lock, [&] { return seat.tried; });
    status = Unshared(seat.trouble);
  }
  lock.unlock();
  if (status.ok()) return crew;
  crew->Shutdown().IgnoreError();
  return status;
}

void Crew::RunKeeper(void* argument) {
  const std::unique_ptr<KeeperStart> start(static_cast<KeeperStart*>(argument));
  start->crew->Keep(start->seat);
}

void Crew::LoadAll(const std::vector<std::weak_ptr<Preload>>& preloads,
                   int seat, WorkerProcess& process,
                   const Cancellation& stop) const {
  for (const std::weak_ptr<Preload>& each : preloads) {
    const std::shared_ptr<Preload> preload = each.lock();
    if (preload == nullptr || !process.serves()) continue;
    preload->LoadInto(process, seat,
                      {After(launch_.options.start_limit), &stop});
    if (process.is_late()) process.FinishLateCall(stop);
  }
}

absl::StatusOr<std::shared_ptr<WorkerProcess>> Crew::StartWorker(int seat) {
  Lock lock(mutex_);
  const std::vector<std::weak_ptr<Preload>> preloads = preloads_;
  seats_[seat].updates.clear();
  lock.unlock();
  NDBRIDGE_ASSIGN_OR_RETURN(
      std::shared_ptr<WorkerProcess> process,
      WorkerProcess::Start(launch_,
                           {After(launch_.options.start_limit), &stop_}));
  if (!NDBRIDGE_FAULT("restarted_worker_loads_nothing"))
    LoadAll(preloads, seat, *process, stop_);
  return process;
}

void Crew::Keep(int seat) {
  std::chrono::milliseconds back_off{0};
  Lock lock(mutex_);
  while (!stop_.cancelled()) {
    lock.unlock();
    const auto process = CatchNoMemory([&] { return StartWorker(seat); });
    lock.lock();
    seats_[seat].tried = true;
    seats_[seat].trouble = process.status();
    seats_[seat].process = process.value_or(nullptr);
    WakeAll();
    if (process.ok()) {
      const auto healthy_from = After(kHealthyLife);
      const int64_t own_replies = (*process)->replies();
      Tend(seat, **process, lock);
      Retire(seat, **process, lock);
      if ((*process)->replies() > own_replies ||
          CallOptions::Clock::now() >= healthy_from) {
        back_off = {};
      }
    }
    changed_.wait_for(lock, back_off, [&] { return stop_.cancelled(); });
    back_off = std::clamp(2 * back_off, kFirstBackOff, kLastBackOff);
  }
  --keepers_;
  changed_.notify_all();
}

// Returns when the worker has ended, or is to end.
void Crew::Tend(int seat, WorkerProcess& process, Lock& lock) {
  const Seat& place = seats_[seat];
  const auto is_over = [&] { return !process.serves() || stop_.cancelled(); };
  const auto is_due = [&] { return !place.taken && NeedsKeeper(place); };
  HandOn(seat);
  for (int64_t replies = -1; !is_over();) {
    const bool idle =
        std::exchange(replies, process.replies()) == process.replies();
    // A worker that gets no more calls would never let go of anything.
    if (is_due() || (idle && !place.taken && process.keeps_too_much()))
      TendOnce(seat, process, lock);
    changed_.wait_for(lock, kTendPause, [&] { return is_over() || is_due(); });
    lock.unlock();
    process.CheckForEnd();
    lock.lock();
  }
}

void Crew::TendOnce(int seat, WorkerProcess& process, Lock& lock) {
  Seat& place = seats_[seat];
  const bool lets_go = !NeedsKeeper(place);
  const auto updates = std::exchange(place.updates, {});
  place.taken = place.tended = true;
  lock.unlock();
  if (lets_go) {
    CatchNoMemory([&] {
      return process
          .Ask(Command::kNothing, 0, kNoValues,
               {After(launch_.options.start_limit), &stop_now_})
          .status();
    }).IgnoreError();
  }
  if (process.is_late()) process.FinishLateCall(stop_now_);
  LoadAll(updates, seat, process, stop_now_);
  lock.lock();
  place.taken = place.tended = false;
  HandOn(seat);
}

void Crew::Retire(int seat, WorkerProcess& process, Lock& lock) {
  const auto is_free = [&] { return !seats_[seat].taken; };
  if (process.serves()) {  // So this is the shutdown.
    const bool in_time = changed_.wait_until(lock, stop_by_, is_free);
    lock.unlock();
    if (in_time && process.is_late()) process.FinishLateCall(stop_now_);
    const auto quit = [&]() -> absl::StatusOr<bool> {
      return in_time && process.Quit(stop_by_);
    };
    const bool ended = CatchNoMemory(quit).value_or(false);
    lock.lock();
    killed_at_stop_ |= !ended;
  }
  // A call that has failed is still finding out why.
  if (!process.serves()) changed_.wait(lock, is_free);
  lock.unlock();
  process.End();
  lock.lock();
  changed_.wait(lock, is_free);
  seats_[seat].process = nullptr;
  lock.unlock();
  if (process.is_late()) process.FinishLateCall(stop_now_);
  lock.lock();
}

bool Crew::NeedsKeeper(const Seat& seat) {
  return seat.process->is_late() || !seat.updates.empty();
}

// A call that waits only for a keeper's short work does not count.
bool Crew::QueueIsFull() const {
  const auto over = std::ssize(queue_) - launch_.options.max_queued;
  return over >= 0 &&
         over >= std::ranges::count_if(seats_, [](const Seat& seat) {
           return seat.process != nullptr && !seat.process->is_late() &&
                  (seat.tended || (!seat.taken && !seat.updates.empty()));
         });
}

int Crew::FreeSeat(int wanted) const {
  for (int seat = std::max(wanted, 0); seat < size(); ++seat) {
    const Seat& place = seats_[seat];
    if (!place.taken && place.process != nullptr && place.process->serves() &&
        !NeedsKeeper(place)) {
      return seat;
    }
    if (wanted != kAnySeat) break;
  }
  return kAnySeat;
}

absl::Status Crew::CheckHope(int wanted) const {
  if (stop_.cancelled()) return RuntimeError("the worker has been shut down");
  if (wanted != kAnySeat) return Unshared(seats_[wanted].trouble);
  const bool any = std::ranges::any_of(
      seats_, [](const Seat& seat) { return seat.trouble.ok(); });
  return any ? absl::OkStatus() : Unshared(seats_[0].trouble);
}

void Crew::HandOn(int seat) {
  if (queue_.empty() || stop_.cancelled() || FreeSeat(seat) != seat) return;
  const auto next = std::ranges::find_if(queue_, [&](const Waiter* waiter) {
    return waiter->seat == seat || waiter->seat == kAnySeat;
  });
  if (next == queue_.end()) return;
  seats_[seat].taken = true;
  (*next)->seat = seat;
  (*next)->granted = true;
  (*next)->wake.notify_one();
  queue_.erase(next);
}

void Crew::WakeAll() {
  changed_.notify_all();
  for (Waiter* waiter : queue_) waiter->wake.notify_one();
}

void Crew::EndTurn(int seat) {
  const std::lock_guard lock(mutex_);
  seats_[seat].taken = false;
  HandOn(seat);
  if (stop_.cancelled() || !seats_[seat].process->serves() ||
      NeedsKeeper(seats_[seat])) {
    changed_.notify_all();
  }
}

absl::Status Crew::CheckHost() const {
  if (host_ == ProcessId()) return absl::OkStatus();
  return RuntimeError("a forked child cannot use its parent's worker");
}

absl::StatusOr<Crew::Turn> Crew::TakeTurn(int wanted,
                                          const CallOptions& options,
                                          bool queue_limit) {
  NDBRIDGE_RETURN_IF_ERROR(CheckHost());
  NDBRIDGE_RETURN_IF_ERROR(CheckLimits(options));
  Lock lock(mutex_);
  NDBRIDGE_RETURN_IF_ERROR(CheckHope(wanted));
  if (const int seat = FreeSeat(wanted); seat != kAnySeat) {
    seats_[seat].taken = true;
    return Turn(this, seat, seats_[seat].process);
  }
  if (queue_limit && QueueIsFull()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("no worker is free, and the queue is at its limit of ",
                     launch_.options.max_queued, " calls"));
  }
  Waiter waiter = {wanted};
  const auto place = queue_.insert(queue_.end(), &waiter);
  for (;;) {
    waiter.wake.wait_until(lock, NextLook(options));
    if (waiter.granted)
      return Turn(this, waiter.seat, seats_[waiter.seat].process);
    absl::Status status = CatchNoMemory([&]() -> absl::Status {
      NDBRIDGE_RETURN_IF_ERROR(CheckHope(wanted));
      const absl::Status limit = CheckLimits(options);
      return limit.ok() ? limit : WithContext(limit, "in the worker's queue");
    });
    if (!status.ok()) {
      queue_.erase(place);
      return status;
    }
  }
}

void Crew::AddPreload(std::weak_ptr<Preload> preload) {
  if (host_ != ProcessId()) return;
  const std::lock_guard lock(mutex_);
  if (preloads_.size() == preloads_.capacity())
    std::erase_if(preloads_, [](const auto& each) { return each.expired(); });
  preloads_.push_back(std::move(preload));
}

void Crew::Update(const std::shared_ptr<Preload>& preload, int first_seat,
                  int end_seat) {
  const std::lock_guard lock(mutex_);
  // Without memory, the work is left to the next call.
  CatchNoMemory([&] {
    for (int seat = first_seat; seat < end_seat; ++seat)
      seats_[seat].updates.push_back(preload);
    return absl::OkStatus();
  }).IgnoreError();
  changed_.notify_all();
}

std::string Crew::SettleSources(const std::string& path, std::string sources) {
  const std::lock_guard lock(mutex_);
  if (const auto found = sources_.find(path); found != sources_.end())
    return found->second;
  if (!sources.empty()) sources_.emplace(path, sources);
  return sources;
}

int64_t Crew::ProcessIdAt(int seat) {
  if (host_ != ProcessId()) return 0;
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<WorkerProcess>& process = seats_[seat].process;
  return process != nullptr && process->serves() ? process->id() : 0;
}

absl::Status Crew::Shutdown() {
  if (host_ != ProcessId() || OtherThreadsWereEnded()) return absl::OkStatus();
  Lock lock(mutex_);
  if (!stop_.cancelled()) stop_by_ = After(launch_.options.shutdown_limit);
  stop_.Cancel();
  WakeAll();
  const auto all_ended = [&] { return keepers_ == 0; };
  if (!changed_.wait_until(lock, stop_by_, all_ended)) {
    killed_at_stop_ |= std::ranges::any_of(seats_, [](const Seat& seat) {
      return seat.tended ||
             (seat.process != nullptr && seat.process->is_late());
    });
    stop_now_.Cancel();
    changed_.wait(lock, all_ended);
  }
  if (!std::exchange(killed_at_stop_, false)) return absl::OkStatus();
  return absl::DeadlineExceededError(
      "a worker was still running after shutdown_limit, and was killed");
}

}  // namespace ndbridge::inline v1::internal
