#include "ndbridge/convert/internal/copy_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <thread>
#include <utility>

#include "ndbridge/convert/copy.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/platform/internal/float_mode.h"
#include "ndbridge/platform/internal/fork.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

constexpr int kMaxThreads = 256;
// A copy is bound by memory, which a few cores can saturate.
constexpr int kDefaultThreads = 8;
// An idle helper ends after this long.
constexpr std::chrono::seconds kIdleLimit{1};
// Waking a thread takes as long as a whole copy of 4 MiB, so one that expects
// more soon polls for a moment first.
constexpr std::chrono::microseconds kPollLimit{200};

constinit std::atomic<int> thread_count = 0;

// The variable by which users limit every numerical library. It may be a list,
// for nested levels.
int OpenMpThreads() {
  const char* text = std::getenv("OMP_NUM_THREADS");
  const int64_t count = text != nullptr ? std::strtoll(text, nullptr, 10) : 0;
  return count > 0 ? std::min<int64_t>(count, kMaxThreads) : kMaxThreads;
}

// Takes `mutex` once `ready`, or at the limit. The other thread often still
// holds it then, and blocking on it would be the sleep that polling avoids.
template <class Condition>
void PollAndLock(Mutex& mutex, Condition ready)
    ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) {
  const auto deadline = std::chrono::steady_clock::now() + kPollLimit;
  while (std::chrono::steady_clock::now() < deadline) {
    if (ready() && mutex.try_lock()) return;
    std::this_thread::yield();
  }
  mutex.lock();
}

struct Job {
  void Work() {
    for (int64_t i = next++; i < count; i = next++) task(i);
  }

  absl::FunctionRef<void(int64_t)> task;
  int64_t count;
  // The first is the caller's, so that a repeated copy finds its caches warm.
  std::atomic<int64_t> next = 1;
  int core = CurrentCore();
};

// A job for a host's Executor. It is on the heap, because a helper may start
// after the copy has ended. It then finds no task, and does not touch `task`.
struct BorrowedJob {
  static void Help(void* argument) {
    auto* job = static_cast<BorrowedJob*>(argument);
    const DefaultFloatMode float_mode;
    job->Work();
    job->Leave();
  }

  void Work() {
    int64_t own = 0;
    for (int64_t i = next++; i < count; i = next++, ++own) task(i);
    if (own != 0 && done.fetch_add(own) + own == count) finished.Post();
  }

  void Leave() {
    if (--users == 0) delete this;
  }

  const absl::FunctionRef<void(int64_t)> task;
  const int64_t count;
  std::atomic<int> users;
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> done = 0;
  Semaphore finished;
};

void RunOnExecutor(Executor& executor, int64_t count, int helpers,
                   absl::FunctionRef<void(int64_t)> task) {
  auto* job = new (std::nothrow) BorrowedJob{task, count, helpers + 1};
  if (job == nullptr) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  for (int i = 0; i < helpers; ++i) {
    // The copy can do without a helper that there was no memory to queue.
    const absl::Status queued = CatchNoMemory([&] {
      executor.Schedule(BorrowedJob::Help, job);
      return absl::OkStatus();
    });
    if (!queued.ok()) job->Leave();
  }
  job->Work();
  job->finished.Wait();
  job->Leave();
}

class Pool {
 public:
  // Never destroyed: helpers outlive static destructors.
  static Pool& Get() {
    alignas(Pool) static char storage[sizeof(Pool)];
    static Pool* const pool = [] {
      // A child has none of the helpers, and perhaps a locked mutex.
      static constexpr ForkHandlers kHandlers = {[] { Get().EndIdleHelpers(); },
                                                 [] { new (storage) Pool; }};
      OnFork(ForkStage::kCopyPool, kHandlers);
      return new (storage) Pool;
    }();
    return *pool;
  }

  // Returns the earlier one, so that it is not destroyed under the lock.
  std::shared_ptr<Executor> ExchangeExecutor(
      std::shared_ptr<Executor> executor) {
    const MutexLock lock(mutex_);
    has_executor_ = executor != nullptr;
    return std::exchange(executor_, std::move(executor));
  }

  std::shared_ptr<Executor> executor() {
    if (!has_executor_) return nullptr;
    const MutexLock lock(mutex_);
    return executor_;
  }

  void Run(Job& job, int helpers) {
    const bool shared = Offer(job, helpers);
    // For a helper that must leave this core.
    if (shared) std::this_thread::yield();
    job.task(0);
    job.Work();
    if (!shared) return;
    PollAndLock(mutex_, [this] { return working_ == 0; });
    wanted_helpers_ = 0;
    finished_.wait(mutex_, [this] { return working_ == 0; });
    job_ = nullptr;
    mutex_.unlock();
  }

 private:
  // If a thread of the user's is copying, Python warns of that one anyway.
  void EndIdleHelpers() {
    const MutexLock lock(mutex_);
    if (job_ != nullptr) return;
    ++forks_;
    offered_.notify_all();
    finished_.wait_for(mutex_, kForkLimit, [this] { return alive_ == 0; });
    --forks_;
  }

  bool Offer(Job& job, int helpers) {
    const MutexLock lock(mutex_);
    if (job_ != nullptr) return false;
    job_ = &job;
    wanted_helpers_ = helpers;
    for (int i = 0; i < std::min<int>(helpers, alive_); ++i)
      offered_.notify_one();
    while (alive_ < helpers && StartThread("ndbridge-copy", Help, this))
      ++alive_;
    return true;
  }

  static void Help(void* argument) {
    Pool& pool = *static_cast<Pool*>(argument);
    const bool lowered = ThreadIsLowered();
    pool.mutex_.lock();
    const auto called = [&] {
      return pool.wanted_helpers_ > 0 || pool.forks_ > 0;
    };
    while (pool.offered_.wait_for(pool.mutex_, kIdleLimit, called) &&
           pool.wanted_helpers_ > 0) {
      --pool.wanted_helpers_;
      ++pool.working_;
      Job& job = *pool.job_;
      pool.mutex_.unlock();
      // The system often wakes a helper on its waker's core, and takes longer
      // than a copy to move it.
      LeaveCore(job.core);
      job.Work();
      pool.mutex_.lock();
      if (--pool.working_ == 0) pool.finished_.notify_all();
      // The job has no task left, so it wants no more helpers.
      pool.wanted_helpers_ = 0;
      if (lowered) break;
      pool.mutex_.unlock();
      PollAndLock(pool.mutex_, [&] { return pool.wanted_helpers_ > 0; });
    }
    NoteThreadEnding();
    if (--pool.alive_ == 0) pool.finished_.notify_all();
    pool.mutex_.unlock();
  }

  Mutex mutex_;
  std::condition_variable_any offered_;
  std::condition_variable_any finished_;
  std::shared_ptr<Executor> executor_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> has_executor_ = false;
  Job* job_ ABSL_GUARDED_BY(mutex_) = nullptr;
  // These change under the mutex.
  std::atomic<int> wanted_helpers_ = 0;  // Helpers that may still join the job.
  std::atomic<int> working_ = 0;
  std::atomic<int> alive_ = 0;
  std::atomic<int> forks_ = 0;  // In progress. Meanwhile an idle helper ends.
};

}  // namespace

int ThreadCount() {
  if (OtherThreadsWereEnded()) return 1;
  if (const int chosen = thread_count) return chosen;
  static const int kLimit =
      std::min({kDefaultThreads, CoreQuota(), OpenMpThreads()});
  return std::min(AllowedCores(), kLimit);
}

void ParallelFor(int64_t count, int threads,
                 absl::FunctionRef<void(int64_t)> task) {
  if (!NDBRIDGE_FAULT("pool_can_be_unloaded")) KeepLoaded();
  if (const auto executor = Pool::Get().executor()) {
    return RunOnExecutor(*executor, count, threads - 1, task);
  }
  Job job = {task, count};
  Pool::Get().Run(job, threads - 1);
}

}  // namespace internal

absl::Status SetNumThreads(int count) {
  if (count < 1 || count > internal::kMaxThreads) {
    return internal::ValueError("the number of threads must be from 1 to ",
                                internal::kMaxThreads, ", not ", count);
  }
  internal::thread_count = count;
  return absl::OkStatus();
}

void SetExecutor(std::shared_ptr<Executor> executor) {
  internal::Pool::Get().ExchangeExecutor(std::move(executor));
}

}  // namespace ndbridge::inline v1
