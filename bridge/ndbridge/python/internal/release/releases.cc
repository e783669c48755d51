#include "ndbridge/python/internal/release/releases.h"

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <thread>
#include <utility>

#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/python/internal/cpython/exceptions.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/cpython/spare_thread_state.h"
#include "ndbridge/python/internal/release/queue.h"

namespace ndbridge::inline v1::internal {
namespace {

using Clock = std::chrono::steady_clock;
using Mark = ReleaseQueue::Mark;

// Releasing one object can release the next, without end. Past this depth the
// outermost frame takes over, so a long chain cannot overflow the stack.
constexpr int kMaxDepth = 16;
// An import starts no further release after this long.
constexpr std::chrono::microseconds kImportShare{200};
// A drain follows what its releases drop in turn for this many rounds.
constexpr int kDrainRounds = 8;
constexpr std::chrono::microseconds kWaitStep{50};
// How long destructors that block can delay the exit.
constexpr std::chrono::seconds kBlockingExitLimit{2};

struct ThisThread {
  int depth = 0;                   // Releases of the cache in progress.
  ReleaseNode* backlog = nullptr;  // What they dropped in turn.
  int32_t excuses = 0;             // From an import's share.
  bool importing = false;          // The outermost is an import's share.
  bool blocking = false;           // A destructor that blocks is in progress.
};
constinit thread_local ThisThread this_thread;

// Counts the pushes that releases have made.
constinit std::atomic<uint64_t> knock_on_pushes = 0;

enum class ExitPhase : uint8_t { kNone, kBegun, kEnded };
constinit std::atomic<ExitPhase> exit_phase = ExitPhase::kNone;
constinit std::atomic<Clock::duration> exit_time_left{kBlockingExitLimit};

void Defer(ReleaseNode* node);
void DeferBlocking(ReleaseNode* node);
void RunNow(ReleaseNode* node);
void RunShare();
int64_t Drain(DrainScope scope);

void ExcuseFromShare(int32_t change) { this_thread.excuses += change; }
constinit SharedState own_state = {
    .interpreter = nullptr,
    .ready_interpreter = nullptr,
    .members = {},
    .ensure_gil = EnsureGilWithSpareState,
    .releases = {.pending = 0,
                 .pending_blocking = 0,
                 .wants_reaper = 1,
                 .defer = Defer,
                 .defer_blocking = DeferBlocking,
                 .run_now = RunNow,
                 .run_share = RunShare,
                 .drain = Drain,
                 .excuse_from_share = ExcuseFromShare}};

constinit ReleaseQueue cache(own_state.releases.pending);
constinit ReleaseQueue blocking(own_state.releases.pending_blocking);

// A thread keeps one Python thread state from its first batch.
void TakeGil() {
  ParkIfEnded([] {
    if (PyThreadState* kept = PyGILState_GetThisThreadState()) {
      PyEval_RestoreThread(kept);
    } else {
      EnsureGilWithSpareState();
    }
  });
}

void GiveUpGil() {
  if (NDBRIDGE_FAULT("reaper_renews_its_thread_state")) return EndThreadState();
  PyEval_SaveThread();
}

void EndReaperThread() {
  if (PyGILState_GetThisThreadState() == nullptr) return;
  TakeGil();
  ParkIfEnded(EndThreadState);
}

void RunBlocking(ReleaseNode* node) {
  const bool outer = std::exchange(this_thread.blocking, true);
  node->run(node);
  this_thread.blocking = outer;
}

constexpr ReleaseThreads::Job kReaperJob = {
    "ndbridge-reaper", &cache, RunNow, TakeGil, GiveUpGil, EndReaperThread};
constexpr ReleaseThreads::Job kBlockingJob = {nullptr, &blocking, RunBlocking};
constinit ReleaseThreads reaper(kReaperJob);
constinit ReleaseThreads blocking_threads(kBlockingJob);

void Invoke(ReleaseNode* node) {
  if (PyErr_Occurred() == nullptr) [[likely]] {
    node->run(node);
    return;
  }
  const PendingErrorSaved saved;
  ParkIfEnded([node] { node->run(node); });
}

void RunNow(ReleaseNode* node) {
  ThisThread& self = this_thread;
  if (self.depth >= kMaxDepth && !NDBRIDGE_FAULT("unbounded_depth"))
      [[unlikely]] {
    Defer(node);
    return;
  }
  ParkIfEnded([&self, node] {
    ++self.depth;
    Invoke(node);
    while (self.depth == 1 && self.backlog != nullptr) {
      Invoke(std::exchange(self.backlog, self.backlog->next));
    }
    --self.depth;
  });
}

// The cheap tests come first: a worker's first use of a thread_local allocates.
bool InsideRelease() {
  return (HoldsGil() || blocking.pending() != 0) &&
         (this_thread.depth > 0 || this_thread.blocking);
}

void Defer(ReleaseNode* node) {
  if (!InsideRelease()) [[likely]] {
    reaper.Push(node);
    return;
  }
  // A release that another release caused runs right after it, so a chain
  // through a foreign deleter does not cost one round of the reaper a link.
  if (ThisThread& self = this_thread;
      self.depth > 0 && !self.importing && HoldsGil()) {
    node->next = std::exchange(self.backlog, node);
    return;
  }
  reaper.Push(node);
  ++knock_on_pushes;
}

void DeferBlocking(ReleaseNode* node) {
  if (exit_phase == ExitPhase::kEnded) return RunBlocking(node);
  if (NDBRIDGE_FAULT("blocking_runs_where_dropped")) return RunBlocking(node);
  if (NDBRIDGE_FAULT("blocking_rides_the_cache")) return Defer(node);
  const bool knock_on = InsideRelease();
  blocking_threads.Push(node);
  if (knock_on) ++knock_on_pushes;
  if (exit_phase == ExitPhase::kBegun && HoldsGil() && !this_thread.blocking) {
    AwaitBlockingAtExit();
  }
}

void RunShare() {
  // The reaper starts here, and not with the first drop, because it could not
  // always shed the low priority of a worker.
  if (own_state.releases.wants_reaper.load(std::memory_order_relaxed) != 0) {
    own_state.releases.wants_reaper = 0;
    reaper.Start();
  }
  ThisThread& self = this_thread;
  if (self.depth > 0 || self.excuses != 0 || !cache.HasWaiting()) return;
  self.importing = true;
  // A caller that drops each result before the next leaves just one, for which
  // the clock would cost more than the release.
  const bool several = cache.pending() > 1;
  const Clock::time_point deadline =
      several ? Clock::now() + kImportShare : Clock::time_point();
  while (cache.RunOne(ReleaseQueue::kNoEnd, RunNow) && several &&
         (Clock::now() < deadline || NDBRIDGE_FAULT("unbounded_import"))) {
  }
  self.importing = false;
}

// Waits, without the GIL, for the releases before `end` that other threads run.
// Returns false if a signal's handler raised an exception.
bool AwaitOthers(ReleaseQueue& queue, Mark end, DrainScope scope) {
  if (NDBRIDGE_FAULT("drain_does_not_wait")) return true;
  while (!queue.FinishedBefore(end)) {
    if (scope == DrainScope::kAllUntilSignal && PyErr_CheckSignals() != 0) {
      return false;
    }
    std::optional<GilReleased> released;
    if (HoldsGil()) {
      released.emplace();
    } else if (reaper.closed()) {
      break;  // Python is exiting, so what is left may leak.
    } else {
      reaper.Rouse();
    }
    if (&queue == &blocking) {
      blocking_threads.Rouse();
      // The system may refuse a thread.
      if (!blocking_threads.has_threads()) blocking.RunOne(end, RunBlocking);
    }
    std::this_thread::sleep_for(kWaitStep);
  }
  return true;
}

#ifdef Py_GIL_DISABLED
// When another thread drops the last reference to an object, Python may leave
// its end to the thread that made it, which sees to that in its next bytecode.
void EndObjectsLeftToThisThread() {
  if (!HoldsGil()) return;
  ReleaseNode node = {};
  node.run = [](ReleaseNode*) {
    PassOnInterrupt(CatchNoMemory([]() -> absl::Status {
      NDBRIDGE_ASSIGN_OR_RETURN(const PyRef names, Checked(PyDict_New()));
      return Checked(PyRun_String("0", Py_eval_input, names.get(), names.get()))
          .status();
    }));
  };
  RunNow(&node);
}
#else
void EndObjectsLeftToThisThread() {}
#endif

// Changes when a release may have led to another.
uint64_t CountKnockOns(DrainScope scope) {
  uint64_t count = knock_on_pushes;
  for (const Member* member = own_state.members.top();
       member != nullptr && scope >= DrainScope::kAll; member = member->next) {
    count += member->count_for_devices();
  }
  return count;
}

int64_t Drain(DrainScope scope) {
  if (OtherThreadsWereEnded()) return 0;
  // It would wait for the release that it is part of.
  if ((this_thread.depth > 0 || this_thread.blocking) &&
      !NDBRIDGE_FAULT("drain_waits_for_itself"))
    return 0;
  int64_t count = 0;
  for (int round = 0; round < kDrainRounds; ++round) {
    const uint64_t knock_ons = CountKnockOns(scope);
    for (const Member* member = own_state.members.top();
         member != nullptr && scope >= DrainScope::kAll;
         member = member->next) {
      member->drain_devices();
    }
    const Mark blocking_end = blocking.End();
    const int64_t blocking_count = blocking.pending();
    const Mark end = cache.End();
    count += cache.pending();
    while (HoldsGil() && cache.RunOne(end, RunNow)) {
    }
    // A stuck release may be why the exit gave up on a queue's threads.
    if (!reaper.abandoned() && !AwaitOthers(cache, end, scope)) return -1;
    EndObjectsLeftToThisThread();
    if (scope >= DrainScope::kAll && !blocking_threads.abandoned()) {
      count += blocking_count;
      if (!AwaitOthers(blocking, blocking_end, scope)) return -1;
    }
    if (CountKnockOns(scope) == knock_ons) break;
  }
  return count;
}

}  // namespace

SharedState& OwnState() { return own_state; }
ReleaseThreads& Reaper() { return reaper; }
ReleaseThreads& BlockingThreads() { return blocking_threads; }

void AwaitBlockingAtExit() {
  if (OtherThreadsWereEnded()) return;
  if (exit_phase == ExitPhase::kNone) exit_phase = ExitPhase::kBegun;
  const Mark end = blocking.End();
  if (blocking_threads.abandoned() || blocking.FinishedBefore(end)) return;
  std::optional<GilReleased> released;
  if (HoldsGil()) released.emplace();
  const Clock::time_point deadline = Clock::now() + exit_time_left.load();
  while (!blocking.FinishedBefore(end)) {
    if (Clock::now() > deadline && !NDBRIDGE_FAULT("unbounded_blocking_exit")) {
      blocking_threads.Abandon();
      break;
    }
    std::this_thread::sleep_for(kWaitStep);
  }
  exit_time_left = deadline - Clock::now();
}

void EndBlockingThreads() {
  exit_phase = ExitPhase::kEnded;
  AwaitBlockingAtExit();
  blocking_threads.Close();
}

void ResetReleasesInChild() {
  this_thread.backlog = nullptr;
  // No reaper may start until Python has repaired itself.
  reaper.ResetInChild(/*suspended=*/true);
  blocking_threads.ResetInChild(/*suspended=*/false);
}

}  // namespace ndbridge::inline v1::internal
