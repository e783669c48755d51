// A mutex for an object of static storage.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_STATIC_MUTEX_H_
#define NDBRIDGE_PLATFORM_INTERNAL_STATIC_MUTEX_H_

#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX
#include <pthread.h>
#endif

namespace ndbridge::inline v1::internal {

// It works before any constructor has run, and after every destructor. On macOS
// and with MinGW, std::mutex does not. Use it through std::lock_guard.
class StaticMutex {
 public:
  constexpr StaticMutex() = default;
  StaticMutex(const StaticMutex&) = delete;

#if NDBRIDGE_POSIX
  void lock() { pthread_mutex_lock(&mutex_); }
  void unlock() { pthread_mutex_unlock(&mutex_); }

 private:
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
#else
  void lock();
  void unlock();

 private:
  void* mutex_ = nullptr;  // An SRWLOCK.
#endif
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_STATIC_MUTEX_H_
