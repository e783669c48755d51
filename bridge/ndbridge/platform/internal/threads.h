// Starting ndbridge's own threads, and what they need from the system. Every
// function may be called on any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_THREADS_H_
#define NDBRIDGE_PLATFORM_INTERNAL_THREADS_H_

#include <semaphore.h>

#include <cstdint>
#include <exception>

namespace ndbridge::inline v1::internal {

// Starts a detached thread that inherits nothing from its caller. It has normal
// priority, the cores of the process and the default floating-point mode, and
// takes none of the host's signals. `name` has at most 15 characters.
// Returns false if the system refuses.
//
// The caller must have called KeepLoaded.
bool StartThread(const char* name, void (*main)(void*), void* argument);

// Whether this thread has a lower priority than the process. Without
// privileges, a thread cannot shed the priority of the one that started it, so
// one of ours that is lowered ends when the work at hand is done.
bool ThreadIsLowered();

// Call this on a thread of the host's. A signal counts as reserved, for a host
// that waits for it, if every thread that has called this blocks it.
void NoteReservedSignals();

// For a thread from StartThread that is about to run a user's code. While this
// object lives, the thread blocks only the reserved signals, because a process
// that the code starts inherits the mask.
class SignalsUnblocked {
 public:
  SignalsUnblocked();
  SignalsUnblocked(const SignalsUnblocked&) = delete;
  ~SignalsUnblocked();
};

// The system's number for the calling thread. Never 0.
int64_t ThreadId();

// Until the kernel forgets a thread, which is after its function returns,
// Python warns of it at a fork.
bool ThreadExists(int64_t id);

// Blocks the calling thread until the process ends.
[[noreturn]] void ParkForever();

// For a `catch (...)`: whether it has caught the unwinding by which the system
// ends a thread. That is no C++ exception, and swallowing it aborts.
inline bool CaughtThreadEnding() { return std::current_exception() == nullptr; }

// Lets one thread sleep until another posts, which takes no lock.
class Semaphore {
 public:
  // Call it before the first use, and again in a forked child.
  void Reset() { sem_init(&semaphore_, 0, 0); }
  void Post() { sem_post(&semaphore_); }
  void Wait() {
    while (sem_wait(&semaphore_) != 0) {
    }
  }

 private:
  sem_t semaphore_ = {};
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_THREADS_H_
