#include "ndbridge/platform/internal/background.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <new>
#include <utility>

#include "ndbridge/platform/internal/fork.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1::internal {
namespace {

// A thread ends after this long with nothing to do.
constexpr std::chrono::milliseconds kBackgroundIdleLimit{100};

constinit thread_local bool ends_after_task = false;

struct BackgroundTask {
  void (*run)(void*) = nullptr;
  void* argument = nullptr;
};

class BackgroundPool {
 public:
  bool Run(BackgroundTask task) {
    MutexLock lock(mutex_);
    if (idle_ != nullptr) {
      Thread* thread = std::exchange(idle_, idle_->next);
      thread->task = task;
      thread->wake.notify_one();
      return true;
    }
    lock.unlock();
    auto* first = new (std::nothrow) BackgroundTask(task);
    if (first != nullptr && StartThread("ndbridge-pool", Serve, first))
      return true;
    delete first;
    return false;
  }

  void EndIdleThreads() {
    const MutexLock lock(mutex_);
    for (; idle_ != nullptr; idle_ = idle_->next) {
      NoteThreadEnding(idle_->id);
      idle_->dismissed = true;
      idle_->wake.notify_one();
    }
  }

 private:
  struct Thread {
    BackgroundTask task;
    Thread* next = nullptr;
    bool dismissed = false;
    std::condition_variable_any wake;
    const int64_t id = ThreadId();
  };

  static void Serve(void* first);

  // Returns whether `self` has got a task.
  bool AwaitTask(Thread& self) {
    const MutexLock lock(mutex_);
    self.task = {};
    self.next = std::exchange(idle_, &self);
    if (self.wake.wait_for(mutex_, kBackgroundIdleLimit, [&] {
          return self.task.run != nullptr || self.dismissed;
        })) {
      return !self.dismissed;
    }
    Thread** link = &idle_;
    while (*link != &self) link = &(*link)->next;
    *link = self.next;
    NoteThreadEnding(self.id);
    return false;
  }

  Mutex mutex_;
  Thread* idle_ ABSL_GUARDED_BY(mutex_) = nullptr;  // The latest first.
};

constinit BackgroundPool background_pool;

void BackgroundPool::Serve(void* first) {
  Thread self;
  self.task = *static_cast<BackgroundTask*>(first);
  delete static_cast<BackgroundTask*>(first);
  ends_after_task = ThreadIsLowered();
  do {
    self.task.run(self.task.argument);
  } while (!ends_after_task && background_pool.AwaitTask(self));
}

}  // namespace

// Its thread hands tasks to the pool, so that none can delay another. It runs
// one itself only if the system refuses the pool a thread.
class Timer {
 public:
  // The task stays on the list even if there is no thread for it.
  bool Add(PeriodicTask* task) {
    const MutexLock lock(mutex_);
    task->due_ = PeriodicTask::Clock::now() + task->period_;
    PeriodicTask** link = &first_;
    while (*link != nullptr && (*link)->due_ <= task->due_)
      link = &(*link)->next_;
    task->next_ = std::exchange(*link, task);
    return WakeOrStart();
  }

  bool EnsureThread() {
    if (has_thread_) return true;
    const MutexLock lock(mutex_);
    return WakeOrStart();
  }

  void EndThreadIfIdle() {
    const MutexLock lock(mutex_);
    if (wake_ == nullptr || first_ != nullptr) return;
    std::exchange(wake_, nullptr)->notify_one();
    has_thread_ = false;
    NoteThreadEnding(thread_id_);
  }

 private:
  bool WakeOrStart() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (wake_ != nullptr) wake_->notify_one();
    const auto serve = [](void* self) { static_cast<Timer*>(self)->Serve(); };
    if (!has_thread_) has_thread_ = StartThread("ndbridge-timer", serve, this);
    return has_thread_;
  }

  void Serve() {
    std::condition_variable_any wake;
    MutexLock lock(mutex_);
    wake_ = &wake;
    thread_id_ = ThreadId();
    while (wake_ == &wake) {
      if (first_ == nullptr) {
        wake.wait_for(mutex_, kBackgroundIdleLimit);
        if (first_ == nullptr && wake_ == &wake) break;
      } else if (const auto due = first_->due_;
                 PeriodicTask::Clock::now() < due) {
        wake.wait_until(mutex_, due);
      } else {
        PeriodicTask* task = std::exchange(first_, first_->next_);
        lock.unlock();
        if (!background_pool.Run({PeriodicTask::Run, task}))
          PeriodicTask::Run(task);
        lock.lock();
      }
    }
    if (wake_ != &wake) return;
    wake_ = nullptr;
    has_thread_ = false;
    NoteThreadEnding(thread_id_);
  }

  Mutex mutex_;
  PeriodicTask* first_ ABSL_GUARDED_BY(mutex_) = nullptr;  // The soonest.
  std::atomic<bool> has_thread_ = false;  // Changed under the mutex.
  // The thread's own. It ends if this becomes another.
  std::condition_variable_any* wake_ ABSL_GUARDED_BY(mutex_) = nullptr;
  int64_t thread_id_ ABSL_GUARDED_BY(mutex_) = 0;
};

namespace {

constinit Timer timer;

// Returns whether threads can still run.
bool PrepareBackground() {
  static constexpr ForkHandlers kHandlers = {
      .before =
          [] {
            timer.EndThreadIfIdle();
            background_pool.EndIdleThreads();
          },
      .in_child =
          [] {
            new (&timer) Timer;
            new (&background_pool) BackgroundPool;
          }};
  OnFork(ForkStage::kBackground, kHandlers);
  return !OtherThreadsWereEnded();
}

}  // namespace

bool RunInBackground(void (*task)(void*), void* argument) {
  return PrepareBackground() && background_pool.Run({task, argument});
}

void EndThreadAfterTask() {
  ends_after_task = true;
  NoteThreadEnding();
}

bool PeriodicTask::Schedule() {
  if (!PrepareBackground()) return false;
  if (state_ != kDue && state_.exchange(kDue) == kIdle) return timer.Add(this);
  return timer.EnsureThread();
}

void PeriodicTask::Run(void* task) {
  auto& self = *static_cast<PeriodicTask*>(task);
  self.state_ = kRunning;
  State running = kRunning;
  const State next = self.run_() ? kDue : kIdle;
  // If the run has forked, this may be the child, where the state is kIdle.
  if (self.state_.compare_exchange_strong(running, next) ? next == kDue
                                                         : running == kDue) {
    timer.Add(&self);
  }
}

}  // namespace ndbridge::inline v1::internal
