#include "ndbridge/python/internal/calls/watch.h"

#include <Python.h>

#include <atomic>
#include <chrono>
#include <new>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/platform/internal/background.h"
#include "ndbridge/platform/internal/fork.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/python/internal/calls/gate.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {

constinit std::atomic<int> started_watches = 0;

namespace {

using WatchClock = CallOptions::Clock;

constinit thread_local Watch* innermost_watch = nullptr;

}  // namespace

// It polls, so that a signal handler need do no more than set a flag. Whoever
// holds its mutex never waits for the GIL.
class Watchdog {
 public:
  absl::Status Add(Watch* watch) {
    static constexpr ForkHandlers kHandlers = {.in_child = ResetInChild};
    OnFork(ForkStage::kDeadlines, kHandlers);
    const MutexLock lock(mutex_);
    if (!polling_.Schedule())
      return MemoryError("cannot start a thread for deadlines");
    watch->next_ = std::exchange(first_, watch);
    return absl::OkStatus();
  }

  void Remove(Watch* watch) {
    const MutexLock lock(mutex_);
    Watch** link = &first_;
    while (*link != nullptr && *link != watch) link = &(*link)->next_;
    if (*link != nullptr) *link = watch->next_;
  }

 private:
  static constexpr std::chrono::milliseconds kPoll{2};

  // A call that has outlasted this many looks is probably blocked, so it gets
  // them less often.
  static constexpr int kQuickLooks = 50;
  static constexpr std::chrono::milliseconds kSlowLook{50};

  static void ResetInChild();
  static bool Run();

  // Returns whether another poll is needed.
  bool Poll() {
    MutexLock lock(mutex_);
    bool any_late = false;
    bool due = false;
    for (Watch* watch = first_; watch != nullptr; watch = watch->next_) {
      if (!watch->IsLate()) continue;
      any_late = true;
      if (WatchClock::now() < watch->next_look_) continue;
      due = true;
      if (++watch->looks_ > kQuickLooks)
        watch->next_look_ = WatchClock::now() + kSlowLook;
    }
    // One more look lets the code run at full speed again.
    if (std::exchange(any_late_, any_late) && !any_late) due = true;
    const bool again = first_ != nullptr;
    lock.unlock();
    if (due) Look();
    return again;
  }

  void Look() {
    const InPython scope(GateEntry::kService);
    if (!scope.status().ok()) return;
    // If this fails, say for lack of memory, the next look tries again.
    CatchNoMemory([&] {
      return AimAt([&](absl::FunctionRef<void(WatchedCall&)> add) {
        const MutexLock lock(mutex_);
        for (Watch* watch = first_; watch != nullptr; watch = watch->next_) {
          if (!watch->IsLate()) continue;
          any_late_ = true;
          add(watch->call_);
        }
      });
    }).IgnoreError();
  }

  Mutex mutex_;
  Watch* first_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool any_late_ ABSL_GUARDED_BY(mutex_) = false;
  PeriodicTask polling_{kPoll, Run};
};

namespace {
constinit Watchdog watchdog;
}  // namespace

bool Watchdog::Run() { return watchdog.Poll(); }

void Watchdog::ResetInChild() {
  new (&watchdog) Watchdog;
  innermost_watch = nullptr;
}

bool Watch::IsLate() const {
  const WatchClock::time_point now = WatchClock::now();
  return now >= quiet_until_ &&
         (IsCancelled(options_) || now >= options_.deadline);
}

WatchedCall* OwnLateCall() {
  for (Watch* watch = innermost_watch; watch != nullptr;
       watch = watch->outer_) {
    if (watch->pauses_ == 0 && watch->IsLate()) return &watch->call_;
  }
  return nullptr;
}

bool IsWatched() { return innermost_watch != nullptr; }

absl::Status CheckWatches() {
  for (const Watch* watch = innermost_watch; watch != nullptr;
       watch = watch->outer_) {
    if (absl::Status limit = CheckLimits(watch->options_); !limit.ok())
      return limit;
  }
  return absl::OkStatus();
}

absl::Status AsInterruption(const absl::Status& status) {
  if (status.ok() || CheckWatches().code() != status.code()) return status;
  return InterruptionError(status.message());
}

absl::Status CheckSafeInterruption() {
  const WatchedCall* call = OwnLateCall();
  if (call == nullptr || !MayRaiseIn(*call)) return absl::OkStatus();
  // The caller names the limit. A worker takes each for a cancellation.
  return InterruptionError("");
}

absl::Status Watch::Start(std::chrono::milliseconds patience) {
  // Other code's finalizers must not get this call's exception.
  RunShareOfReleases(Releases());
  call_.Begin();
  quiet_until_ = {};
  if (patience.count() != 0) quiet_until_ = WatchClock::now() + patience;
  next_look_ = {};
  pauses_ = looks_ = 0;
  NDBRIDGE_RETURN_IF_ERROR(watchdog.Add(this));
  outer_ = std::exchange(innermost_watch, this);
  ++started_watches;
  Releases().excuse_from_share(1);
  started_ = true;
  return absl::OkStatus();
}

void Watch::End() {
  watchdog.Remove(this);
  innermost_watch = outer_;
  --started_watches;
  Releases().excuse_from_share(-1);
  call_.End();
}

Uninterrupted::Uninterrupted() : paused_(innermost_watch) {
  for (Watch* watch = paused_; watch != nullptr; watch = watch->outer_)
    ++watch->pauses_;
}

Uninterrupted::~Uninterrupted() {
  for (Watch* watch = paused_; watch != nullptr; watch = watch->outer_)
    --watch->pauses_;
}

}  // namespace ndbridge::inline v1::internal
