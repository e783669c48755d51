#include "ndbridge/embed/internal/companion.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/threads.h"
#include "ndbridge/python/internal/calls/gate.h"
#include "ndbridge/python/internal/cpython/gil.h"

namespace ndbridge::inline v1::internal {
namespace {

using CompanionClock = CallOptions::Clock;

// How long a late call has to end, before it is left behind.
constexpr std::chrono::milliseconds kLateCallGrace{100};
// How long either side looks for the other before it sleeps.
constexpr std::chrono::microseconds kCompanionSpin{50};
constexpr int kMostCallsLeftBehind = 256;

constinit std::atomic<int> calls_left_behind = 0;

class Companion {
 public:
  // The caller's side.
  absl::Status Run(std::shared_ptr<CompanionTask> task,
                   const CallOptions& options) {
    task_ = std::move(task);
    cancellation_.Reset();
    options_ = {options.deadline, &cancellation_};
    Change(State::kBusy);
    absl::Status limit;
    while (limit.ok() && !WaitWhile(State::kBusy, NextLook(options)))
      limit = CheckLimits(options);
    if (absl::IsCancelled(limit)) cancellation_.Cancel();
    while (!limit.ok() &&
           !WaitWhile(State::kBusy, CompanionClock::now() + kLateCallGrace)) {
      const MutexLock lock(mutex_);
      if (state_ != State::kBusy || in_host_code_ != 0) continue;
      ++calls_left_behind;
      state_ = State::kLeft;
      left_ = true;
      return WithMessage(
          limit, absl::StrCat(limit.message(),
                              "; it cannot be interrupted safely where it is, "
                              "so it goes on in the background until it can"));
    }
    task_ = nullptr;
    return absl::OkStatus();
  }

  void Dismiss() { Change(State::kEnding); }
  bool idle() const { return state_ == State::kIdle; }
  bool was_forked() const { return process_ != ProcessId(); }

  // The companion's side.
  void Serve() {
    const SignalsUnblocked as_for_the_hosts_threads;
    for (;;) {
      while (!WaitWhile(State::kIdle,
                        CompanionClock::now() + std::chrono::hours(1))) {
      }
      if (task_ == nullptr) return;
      task_->Run(options_);
      std::shared_ptr<CompanionTask> finished;  // Dropped without the lock.
      MutexLock lock(mutex_);
      if (std::exchange(left_, false)) {
        --calls_left_behind;
        finished = std::move(task_);
      }
      if (state_ != State::kEnding) state_ = State::kIdle;
      lock.unlock();
      changed_.notify_all();
    }
  }

  absl::Status EnterHostCode() {
    const MutexLock lock(mutex_);
    ++in_host_code_;
    if (!left_ || NDBRIDGE_FAULT("late_call_enters_the_host"))
      return absl::OkStatus();
    return CheckLimits(options_);
  }
  void LeaveHostCode() {
    const MutexLock lock(mutex_);
    --in_host_code_;
  }

 private:
  enum class State : uint8_t { kIdle, kBusy, kLeft, kEnding };

  void Change(State state) {
    {
      const MutexLock lock(mutex_);
      state_ = state;
    }
    changed_.notify_all();
  }

  // Returns whether the state has changed.
  bool WaitWhile(State state, CompanionClock::time_point until) {
    const auto changed = [&] { return state_ != state; };
    const auto sleep_at = CompanionClock::now() + kCompanionSpin;
    while (!changed() && CompanionClock::now() < sleep_at)
      std::this_thread::yield();
    if (changed()) return true;
    const MutexLock lock(mutex_);
    return changed_.wait_until(mutex_, until, changed);
  }

  Mutex mutex_;
  std::condition_variable_any changed_;
  std::atomic<State> state_ = State::kIdle;  // Changed under the mutex.

  int in_host_code_ ABSL_GUARDED_BY(mutex_) = 0;
  // Whether the caller has left the task that is running.
  bool left_ ABSL_GUARDED_BY(mutex_) = false;

  // These are the caller's while the state is kIdle.
  std::shared_ptr<CompanionTask> task_;
  CallOptions options_;
  Cancellation cancellation_;  // The caller's own may not outlive the wait.
  const int64_t process_ = ProcessId();
};

using SharedCompanion = std::shared_ptr<Companion>;

// More than one only while a call that was left behind keeps the first busy.
using Companions = std::vector<SharedCompanion>;

constinit thread_local Companions* own_companions = nullptr;
constinit thread_local bool companion_has_ended = false;
constinit thread_local Companion* serving_as = nullptr;

void ServeAsCompanion(void* argument) {
  const std::unique_ptr<SharedCompanion> self(
      static_cast<SharedCompanion*>(argument));
  serving_as = self->get();
  serving_as->Serve();
  serving_as = nullptr;
}

void DismissCompanions(void* argument) {
  const std::unique_ptr<Companions> all(static_cast<Companions*>(argument));
  if (own_companions == all.get()) companion_has_ended = true;
  for (const SharedCompanion& companion : *all) {
    if (!companion->was_forked()) companion->Dismiss();
  }
}

absl::Status StartCompanion(Companions& all) {
  if (calls_left_behind >= kMostCallsLeftBehind) {
    return MemoryError(kMostCallsLeftBehind,
                       " late calls could not be interrupted and are still "
                       "running; run such code in a Worker");
  }
  all.reserve(all.size() + 1);
  auto made = std::make_shared<Companion>();
  auto argument = std::make_unique<SharedCompanion>(made);
  NoteReservedSignals();
  if (!StartThread("ndbridge-call", ServeAsCompanion, argument.get()))
    return MemoryError("cannot start a thread for a call with limits");
  argument.release();  // NOLINT(bugprone-unused-return-value)
  all.push_back(std::move(made));
  return absl::OkStatus();
}

}  // namespace

bool NeedsCompanion(const CallOptions& options) {
  if (options.same_thread || companion_has_ended || IsInsideGate())
    return false;
  const GateEntry entry;
  return entry.status().ok() && !HoldsGil();
}

absl::Status RunOnCompanion(std::shared_ptr<CompanionTask> task,
                            const CallOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(CheckLimits(options));
  if (own_companions == nullptr) {
    own_companions = new Companions;
    AtThreadEnd(DismissCompanions, own_companions);
  }
  // The oldest that is idle serves, since it has this thread's state.
  Companion* chosen = nullptr;
  std::erase_if(*own_companions, [&](const SharedCompanion& companion) {
    if (companion->was_forked()) return true;
    if (!companion->idle()) return false;
    if (chosen == nullptr) chosen = companion.get();
    if (chosen != companion.get()) companion->Dismiss();
    return chosen != companion.get();
  });
  if (chosen == nullptr) {
    NDBRIDGE_RETURN_IF_ERROR(StartCompanion(*own_companions));
    chosen = own_companions->back().get();
  }
  return chosen->Run(std::move(task), options);
}

InHostCode::InHostCode() {
  if (serving_as != nullptr) status_ = serving_as->EnterHostCode();
}

InHostCode::~InHostCode() {
  if (serving_as != nullptr) serving_as->LeaveHostCode();
}

}  // namespace ndbridge::inline v1::internal
