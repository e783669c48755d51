// Background work for calls that no thread waits for. Any thread may call these
// functions, under any lock of its own. A forked child inherits no work.

#ifndef NDBRIDGE_WORKER_INTERNAL_TASKS_H_
#define NDBRIDGE_WORKER_INTERNAL_TASKS_H_

#include <cstdint>
#include <functional>
#include <utility>

#include "absl/status/status.h"
#include "ndbridge/core/internal/no_memory.h"

namespace ndbridge::inline v1::internal {

// Each has a queue and threads of its own, so that none holds up another.
enum class Lane : uint8_t {
  kCalls,          // Started calls of plain functions in this process.
  kEndings,        // What the end of a call in this process sets off.
  kCancellations,  // They wait for the GIL, so one thread is enough.
  kResults,        // Of workers' coroutines. They run none of the host's code.
};

// How many threads each of the first two lanes uses at most.
inline constexpr int kThreadsOfLane = 32;

absl::Status PostTask(Lane lane, std::function<void()> task);
absl::Status AddLook(std::function<bool()> look);

// Has `task`, which may block but not throw, run on the background pool. Fails
// only for lack of memory or of any thread, and then never runs it.
template <class Task>
absl::Status Post(Lane lane, Task task) {
  return CatchNoMemory([&] { return PostTask(lane, std::move(task)); });
}

// Has `look` called every few milliseconds until it returns false. It must
// neither block nor throw. Fails as Post does.
template <class Look>
absl::Status KeepLooking(Look look) {
  return CatchNoMemory([&] { return AddLook(std::move(look)); });
}

// While it lives, those two lanes may each use one thread more. It is for a
// thread that waits for a started call, and may be holding up a lane's thread.
class WaitingForTask {
 public:
  WaitingForTask();
  WaitingForTask(const WaitingForTask&) = delete;
  ~WaitingForTask();
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_TASKS_H_
