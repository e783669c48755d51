// Starting ndbridge's own threads, and what they need from the system. Every
// function may be called on any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_THREADS_H_
#define NDBRIDGE_PLATFORM_INTERNAL_THREADS_H_

#include <climits>
#include <cstddef>
#include <cstdint>
#include <exception>

#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_MSVC
#include <intrin.h>
#endif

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

inline constexpr int kNoCoreLimit = INT_MAX;

// The cores that this thread may run on, or kNoCoreLimit if that is unknown.
int AllowedCores();

// The core that this thread is on, or -1.
int CurrentCore();

// Moves this thread to another of its cores, if it is on `core`.
void LeaveCore(int core);

// The cores' worth of time that this process's container grants it, rounded up,
// or kNoCoreLimit. It reads files under `root`, which only tests change.
int CoreQuota(const char* root = "") noexcept;

// Gives this thread normal priority and the cores of the process, as far as the
// system allows. Only POSIX systems have it.
void ResetScheduling();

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
// Call this after KeepLoaded.
void AtThreadEnd(void (*function)(void*), void* argument);

// The same, but after all of the thread's C++ thread_local objects are gone,
// and not if the thread ends the process. `function` must not wait.
void AfterThreadLocals(void (*function)(void*), void* argument);

// The number by which ThreadExists knows the calling thread.
int64_t ThreadId();

// Until the system forgets a thread, which is after its function returns,
// Python warns of it at a fork. Only Linux can tell; elsewhere this is false.
bool ThreadExists(int64_t id);

// Blocks the calling thread until the process ends.
[[noreturn]] void ParkForever();

// For a `catch (...)`: whether it has caught the unwinding by which the system
// ends a thread. That is no C++ exception, and swallowing it aborts.
inline bool CaughtThreadEnding() { return std::current_exception() == nullptr; }

// How deep this thread's native stack is. It is the same for two calls that are
// reached through the same functions. A local variable's address need not be,
// under a sanitizer.
inline uintptr_t StackPosition() {
#if NDBRIDGE_MSVC
  return reinterpret_cast<uintptr_t>(_AddressOfReturnAddress());
#else
  return reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
#endif
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_THREADS_H_
