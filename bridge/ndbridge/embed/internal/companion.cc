#include "ndbridge/embed/internal/companion.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/threads.h"
#include "ndbridge/python/internal/calls/gate.h"
#include "ndbridge/python/internal/release/gil.h"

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
    while (limit.ok()) {
      if (WaitWhile(State::kBusy, NextLook(options))) return Finish();
      limit = CheckLimits(options);
    }
    if (absl::IsCancelled(limit)) cancellation_.Cancel();
    while (!WaitWhile(State::kBusy, CompanionClock::now() + kLateCallGrace)) {
      const std::lock_guard lock(mutex_);
      if (state_ != State::kBusy || in_host_code_ != 0) continue;
      ++calls_left_behind;
      state_ = State::kEnding;
      return WithMessage(
          limit, absl::StrCat(limit.message(),
                              "; it cannot be interrupted safely where it is, "
                              "so it goes on in the background until it can"));
    }
    return Finish();
  }

  void Dismiss() { Change(State::kEnding); }
  bool ending() const { return state_ == State::kEnding; }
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
      std::unique_lock lock(mutex_);
      if (ending()) {
        --calls_left_behind;
        return;
      }
      state_ = State::kIdle;
      lock.unlock();
      changed_.notify_all();
    }
  }

  absl::Status EnterHostCode() {
    const std::lock_guard lock(mutex_);
    ++in_host_code_;
    if (!ending() || NDBRIDGE_FAULT("late_call_enters_the_host"))
      return absl::OkStatus();
    return CheckLimits(options_);
  }
  void LeaveHostCode() {
    const std::lock_guard lock(mutex_);
    --in_host_code_;
  }

 private:
  enum class State : uint8_t { kIdle, kBusy, kEnding };

  absl::Status Finish() {
    task_ = nullptr;
    return absl::OkStatus();
  }

  void Change(State state) {
    {
      const std::lock_guard lock(mutex_);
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
    std::unique_lock lock(mutex_);
    return changed_.wait_until(lock, until, changed);
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<State> state_ = State::kIdle;  // Changed under the mutex.
  int in_host_code_ = 0;                     // Guarded by the mutex.
  // These are the caller's while the state is kIdle.
  std::shared_ptr<CompanionTask> task_;
  CallOptions options_;
  Cancellation cancellation_;  // The caller's own may not outlive the wait.
  const int64_t process_ = ProcessId();
};

using SharedCompanion = std::shared_ptr<Companion>;

constinit thread_local SharedCompanion* own_companion = nullptr;
constinit thread_local bool companion_has_ended = false;
constinit thread_local Companion* serving_as = nullptr;

void ServeAsCompanion(void* argument) {
  const std::unique_ptr<SharedCompanion> self(
      static_cast<SharedCompanion*>(argument));
  serving_as = self->get();
  serving_as->Serve();
  serving_as = nullptr;
}

// Without the GIL, the arguments' owners are released as any thread's are.
void DismissCompanion(void* argument) {
  const std::unique_ptr<SharedCompanion> slot(
      static_cast<SharedCompanion*>(argument));
  if (own_companion == slot.get()) companion_has_ended = true;
  // Inside a call, something has called exit().
  if (*slot != nullptr && !(*slot)->was_forked()) (*slot)->Dismiss();
}

absl::Status StartCompanion(SharedCompanion& slot) {
  if (calls_left_behind >= kMostCallsLeftBehind) {
    return MemoryError(kMostCallsLeftBehind,
                       " late calls could not be interrupted and are still "
                       "running; run such code in a Worker");
  }
  auto made = std::make_shared<Companion>();
  auto argument = std::make_unique<SharedCompanion>(made);
  NoteReservedSignals();
  if (!StartThread("ndbridge-call", ServeAsCompanion, argument.get()))
    return MemoryError("cannot start a thread for a call with limits");
  static_cast<void>(argument.release());
  slot = std::move(made);
  return absl::OkStatus();
}

}  // namespace

bool NeedsCompanion(const CallOptions& options) {
  if (!HasLimits(options) || options.same_thread || companion_has_ended ||
      IsInsideGate()) {
    return false;
  }
  const GateEntry entry;
  return entry.status().ok() && !HoldsGil();
}

absl::Status RunOnCompanion(std::shared_ptr<CompanionTask> task,
                            const CallOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(CheckLimits(options));
  if (own_companion == nullptr) {
    own_companion = new SharedCompanion;
    AtThreadEnd(DismissCompanion, own_companion);
  }
  SharedCompanion& companion = *own_companion;
  if (companion == nullptr || companion->was_forked())
    NDBRIDGE_RETURN_IF_ERROR(StartCompanion(companion));
  absl::Status status = companion->Run(std::move(task), options);
  if (!status.ok()) companion = nullptr;
  return status;
}

InHostCode::InHostCode() {
  if (serving_as != nullptr) status_ = serving_as->EnterHostCode();
}

InHostCode::~InHostCode() {
  if (serving_as != nullptr) serving_as->LeaveHostCode();
}

}  // namespace ndbridge::inline v1::internal
