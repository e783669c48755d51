#include "ndbridge/worker/internal/tasks.h"

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/platform/internal/background.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/platform/internal/process.h"

namespace ndbridge::inline v1::internal {
namespace {

class TaskQueue {
 public:
  explicit TaskQueue(int most_threads) : most_threads_(most_threads) {}

  bool Add(std::function<void()> task) {
    std::list<std::function<void()>> one;  // Dropped after the lock.
    one.push_back(std::move(task));
    const MutexLock lock(mutex_);
    AddThread();
    if (threads_ == 0) return false;
    tasks_.splice(tasks_.end(), one);
    return true;
  }

  void ChangeLimit(int change) {
    const MutexLock lock(mutex_);
    most_threads_ += change;
    if (!tasks_.empty()) AddThread();
  }

 private:
  void AddThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto serve = [](void* self) {
      static_cast<TaskQueue*>(self)->Serve();
    };
    if (threads_ < most_threads_ && RunInBackground(serve, this)) ++threads_;
  }

  void Serve() {
    MutexLock lock(mutex_);
    while (!tasks_.empty() && threads_ <= most_threads_) {
      std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
    }
    --threads_;
  }

  Mutex mutex_;
  std::list<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  int most_threads_ ABSL_GUARDED_BY(mutex_);
  int threads_ ABSL_GUARDED_BY(mutex_) = 0;
};

// It is never freed, and a forked child makes another.
class TaskBoard {
 public:
  static TaskBoard& Get() {
    static constinit std::atomic<TaskBoard*> current = nullptr;
    TaskBoard* found = current;
    if (found != nullptr && found->process_ == ProcessId()) return *found;
    KeepLoaded();
    auto made = std::make_unique<TaskBoard>();
    return current.compare_exchange_strong(found, made.get()) ? *made.release()
                                                              : *found;
  }

  TaskQueue& queue(Lane lane) { return queues_[static_cast<int>(lane)]; }

  bool Add(std::function<bool()> look) {
    Looks one;
    one.push_back(std::move(look));
    const MutexLock lock(mutex_);
    if (!looking_.Schedule()) return false;
    looks_.splice(looks_.end(), one);
    return true;
  }

 private:
  using Looks = std::list<std::function<bool()>>;

  bool LookAtAll() {
    MutexLock lock(mutex_);
    Looks looks = std::exchange(looks_, {});
    lock.unlock();
    looks.remove_if([](const auto& look) { return !look(); });
    lock.lock();
    looks_.splice(looks_.begin(), looks);
    return !looks_.empty();
  }

  const int64_t process_ = ProcessId();
  TaskQueue queues_[4] = {TaskQueue(kThreadsOfLane), TaskQueue(kThreadsOfLane),
                          TaskQueue(1), TaskQueue(1)};
  // It polls, because a Cancellation wakes nobody.
  PeriodicTask looking_{std::chrono::milliseconds(4),
                        [] { return Get().LookAtAll(); }};
  Mutex mutex_;
  Looks looks_ ABSL_GUARDED_BY(mutex_);
};

absl::Status UnlessRefused(bool accepted) {
  return accepted ? absl::OkStatus()
                  : MemoryError("cannot start a thread for a call");
}

void ChangeLimitOfLanes(int change) {
  for (const Lane lane : {Lane::kCalls, Lane::kEndings})
    TaskBoard::Get().queue(lane).ChangeLimit(change);
}

}  // namespace

absl::Status PostTask(Lane lane, std::function<void()> task) {
  return UnlessRefused(TaskBoard::Get().queue(lane).Add(std::move(task)));
}

absl::Status AddLook(std::function<bool()> look) {
  return UnlessRefused(TaskBoard::Get().Add(std::move(look)));
}

WaitingForTask::WaitingForTask() { ChangeLimitOfLanes(1); }
WaitingForTask::~WaitingForTask() { ChangeLimitOfLanes(-1); }

}  // namespace ndbridge::inline v1::internal
