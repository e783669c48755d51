// One pool of threads for work that blocks, and one timer. Both start their
// threads on demand and end them when idle. A forked child inherits no work.
//
// Any thread may call these functions, under any lock of its own.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_BACKGROUND_H_
#define NDBRIDGE_PLATFORM_INTERNAL_BACKGROUND_H_

#include <atomic>
#include <chrono>

namespace ndbridge::inline v1::internal {

// Has `task(argument)` run at once on a thread of the pool. It may block for as
// long as it likes, since no task waits for another's thread: a caller with
// many tasks must limit their number itself. Returns false, and runs nothing,
// if the system refuses a thread. The caller must have called KeepLoaded.
//
// The thread is as StartThread makes it, and the task must leave it so.
bool RunInBackground(void (*task)(void*), void* argument);

// For a task that stops because of a fork or the exit: its thread ends with it,
// and AwaitEndingThreads waits for that.
void EndThreadAfterTask();

// Work that the timer repeats on the pool. It must never be destroyed.
class PeriodicTask {
 public:
  using Clock = std::chrono::steady_clock;

  // `run` returns whether it wants to run again, a `period` after it ends. It
  // may block, and never runs on two threads at once.
  constexpr PeriodicTask(Clock::duration period, bool (*run)())
      : period_(period), run_(run) {}

  // Sees that a run begins after this call. That is a `period` later if none is
  // due already. Returns false if the system refuses a thread, and the next
  // call then tries again. The caller must have called KeepLoaded.
  bool Schedule();

  // For a forked child, whose timer has forgotten every task.
  void ResetInChild() { state_ = kIdle; }

 private:
  friend class Timer;

  enum State : int { kIdle, kDue, kRunning };

  static void Run(void* task);

  const Clock::duration period_;
  bool (*const run_)();
  std::atomic<State> state_ = kIdle;
  // The timer's mutex guards these two.
  Clock::time_point due_;
  PeriodicTask* next_ = nullptr;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_BACKGROUND_H_
