#include "ndbridge/convert/internal/borrowed_threads.h"

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <new>

#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/platform/internal/float_mode.h"
#include "ndbridge/platform/internal/mutex.h"

namespace ndbridge::inline v1::internal {
namespace {

// On the heap, because a helper may start after the copy has ended. It then
// finds no task, and does not touch `task_`.
class BorrowedJob {
 public:
  BorrowedJob(absl::FunctionRef<void(int64_t)> task, int64_t count, int users)
      : task_(task), count_(count), users_(users) {}

  static void Help(void* argument) {
    auto* job = static_cast<BorrowedJob*>(argument);
    const DefaultFloatMode float_mode;
    job->Work();
    job->Leave();
  }

  void Work() {
    int64_t done = 0;
    for (int64_t i = next_++; i < count_; i = next_++, ++done) task_(i);
    const MutexLock lock(mutex_);
    done_ += done;
    if (done_ == count_) finished_.notify_one();
  }

  void Wait() {
    const MutexLock lock(mutex_);
    while (done_ != count_) finished_.wait(mutex_);
  }

  void Leave() {
    if (--users_ == 0) delete this;
  }

 private:
  const absl::FunctionRef<void(int64_t)> task_;
  const int64_t count_;
  std::atomic<int> users_;
  std::atomic<int64_t> next_ = 0;
  Mutex mutex_;
  std::condition_variable_any finished_;
  int64_t done_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

void RunOnExecutor(Executor& executor, int64_t count, int helpers,
                   absl::FunctionRef<void(int64_t)> task) {
  auto* job = new (std::nothrow) BorrowedJob(task, count, helpers + 1);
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
  job->Wait();
  job->Leave();
}

}  // namespace ndbridge::inline v1::internal
