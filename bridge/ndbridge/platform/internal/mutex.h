// The library's one mutex, and its semaphore. Mark what a mutex guards with
// ABSL_GUARDED_BY, and Clang checks each use in `./dev lint`.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_MUTEX_H_
#define NDBRIDGE_PLATFORM_INTERNAL_MUTEX_H_

#include <atomic>

#include "absl/base/thread_annotations.h"  // IWYU pragma: export
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX
#include <pthread.h>
#endif

namespace ndbridge::inline v1::internal {

// It works before any constructor has run, and after every destructor. On macOS
// and with MinGW, std::mutex does not. To wait for a condition, give the mutex
// itself to a std::condition_variable_any.
class ABSL_LOCKABLE Mutex {
 public:
  constexpr Mutex() = default;
  Mutex(const Mutex&) = delete;

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION();
  bool try_lock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true);
  void unlock() ABSL_UNLOCK_FUNCTION();

 private:
#if NDBRIDGE_POSIX
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
#else
  void* mutex_ = nullptr;  // An SRWLOCK.
#endif
};

#if NDBRIDGE_POSIX
inline void Mutex::lock() { pthread_mutex_lock(&mutex_); }
inline bool Mutex::try_lock() { return pthread_mutex_trylock(&mutex_) == 0; }
inline void Mutex::unlock() { pthread_mutex_unlock(&mutex_); }
#endif

// Holds a mutex while it lives, except between `unlock` and `lock`.
class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : mutex_(mutex) {
    mutex_.lock();
  }
  MutexLock(const MutexLock&) = delete;
  ~MutexLock() ABSL_UNLOCK_FUNCTION() {
    if (held_) mutex_.unlock();
  }

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    mutex_.lock();
    held_ = true;
  }
  void unlock() ABSL_UNLOCK_FUNCTION() {
    held_ = false;
    mutex_.unlock();
  }

 private:
  Mutex& mutex_;
  bool held_ = true;
};

// Any thread may post, and one at a time may wait. It has no destructor, and
// holds nothing of the system's, so it survives a fork and the exit.
class Semaphore {
 public:
  void Post() {
    ++count_;
    // Some standard libraries take a lock here, which an ended waiter may hold.
    if (!OtherThreadsWereEnded()) count_.notify_one();
  }

  void Wait() {
    count_.wait(0);
    --count_;
  }

 private:
  std::atomic<int> count_ = 0;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_MUTEX_H_
