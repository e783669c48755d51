// The library's one hook on `fork`, and the ending threads that it waits for.
// Windows has no fork, so no handler runs there.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_FORK_H_
#define NDBRIDGE_PLATFORM_INTERNAL_FORK_H_

#include <chrono>
#include <cstdint>

#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1::internal {

// The parts that prepare for a fork, in the order in which they do. Afterwards
// they recover in the opposite order, so each finds the later ones working.
// Last of all, the hook waits for the threads that are ending, because Python
// warns of any thread that it finds.
enum class ForkStage : uint8_t {
  kReleases,     // The child forgets the releases that the parent will run.
  kCalls,        // The child has no other thread inside Python.
  kDeadlines,    // The child is not held to its parent's limits.
  kReadyEvents,  // What WhenReady has pending is the parent's.
  kDevices,      // The child must not use its parent's GPUs.
  kCopyPool,     // Ends its idle threads.
  kTorchHolds,   // Holds its lock across the fork.
  kSharing,      // Holds its lock, and the child holds the shared memory too.
  kBackground,   // Ends the idle threads of the pool and the timer.
};

// How long a thread that does not end can delay a fork.
inline constexpr std::chrono::milliseconds kForkLimit{200};

// Any may be null. A stage that has `in_parent` recovers only from the forks
// that it has prepared for.
struct ForkHandlers {
  void (*before)() = nullptr;
  void (*in_child)() = nullptr;
  void (*in_parent)() = nullptr;
};

// Sets the handlers of `stage`, which must live for ever. Call it before the
// part first takes a lock or starts a thread; a repeated call costs one load.
// Any thread.
void OnFork(ForkStage stage, const ForkHandlers& handlers);

// The second waits until no thread that the first was told of exists, and
// returns false if `deadline` came first. It never waits twice for one thread.
void NoteThreadEnding(int64_t id = ThreadId());
bool AwaitEndingThreads(std::chrono::steady_clock::time_point deadline);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_FORK_H_
