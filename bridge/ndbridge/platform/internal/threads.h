// Starting ndbridge's own threads, and what they need from the system. Every
// function may be called on any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_THREADS_H_
#define NDBRIDGE_PLATFORM_INTERNAL_THREADS_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>

namespace ndbridge::inline v1::internal {

// Our threads run Python code, which counts on as much stack as a main thread
// has. macOS and Windows would give them 1 MiB or less.
inline constexpr size_t kStackBytes = size_t{8} << 20;

// Starts a detached thread that inherits nothing from its caller. It has normal
// priority, the cores of the process and the default floating-point mode, and
// takes none of the host's signals. `name` is a literal of at most 15
// characters. Returns false if the system refuses.
//
// The caller must have called KeepLoaded. Most work belongs in background.h.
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

// Calls `function` at this thread's end, where it may wait for other threads.
// On Windows an ending thread holds locks that the others need, so there it
// runs just afterwards, on another thread. It is not called if memory has run
// out.
//
// Call this once on a thread, and after KeepLoaded.
void AtThreadEnd(void (*function)(void*), void* argument);

// The same, but after all of the thread's C++ thread_local objects are gone,
// and not if the thread ends the process. `function` must not wait.
void AfterThreadLocals(void (*function)(void*), void* argument);

// The number by which ThreadExists knows the calling thread.
int64_t ThreadId();

// Until the system forgets a thread, which is after its function returns,
// Python warns of it at a fork. Only Linux can tell; elsewhere this is false.
bool ThreadExists(int64_t id);

// The second waits until no thread that the first was told of exists, and
// returns false if `deadline` came first. It never waits twice for one thread.
void NoteThreadEnding(int64_t id = ThreadId());
bool AwaitEndingThreads(std::chrono::steady_clock::time_point deadline);

// Blocks the calling thread until the process ends.
[[noreturn]] void ParkForever();

// For a `catch (...)`: whether it has caught the unwinding by which the system
// ends a thread. That is no C++ exception, and swallowing it aborts.
inline bool CaughtThreadEnding() { return std::current_exception() == nullptr; }

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_THREADS_H_
