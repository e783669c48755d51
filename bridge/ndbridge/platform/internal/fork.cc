#include "ndbridge/platform/internal/fork.h"

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <thread>

#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX
#include <pthread.h>
#endif

namespace ndbridge::inline v1::internal {
namespace {

// The latest. An older one is surely gone.
constinit std::atomic<int64_t> ending_threads[256] = {};
constinit std::atomic<uint32_t> thread_endings = 0;

}  // namespace

void NoteThreadEnding(int64_t id) {
  ending_threads[thread_endings++ % std::size(ending_threads)] = id;
}

bool AwaitEndingThreads(std::chrono::steady_clock::time_point deadline) {
  bool in_time = true;
  for (std::atomic<int64_t>& slot : ending_threads) {
    int64_t id = slot;
    if (id == 0 || id == ThreadId()) continue;
    while (in_time && ThreadExists(id)) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
      in_time = std::chrono::steady_clock::now() < deadline;
    }
    slot.compare_exchange_strong(id, 0);
  }
  return in_time;
}

#if NDBRIDGE_POSIX
namespace {

constexpr size_t kForkStages = static_cast<size_t>(ForkStage::kBackground) + 1;

constinit std::atomic<const ForkHandlers*> fork_handlers[kForkStages] = {};
// The stages that have prepared for this thread's fork. Another thread may add
// one in the middle of it.
constinit thread_local std::array<bool, kForkStages> prepared_stages = {};

void PrepareForFork() {
  for (size_t i = 0; i < kForkStages; ++i) {
    const ForkHandlers* handlers = fork_handlers[i];
    prepared_stages[i] = handlers != nullptr;
    if (handlers != nullptr && handlers->before != nullptr) handlers->before();
  }
  AwaitEndingThreads(std::chrono::steady_clock::now() + kForkLimit);
}

template <bool InChild>
void RecoverFromFork() {
  for (size_t i = kForkStages; i-- > 0;) {
    const ForkHandlers* handlers = fork_handlers[i];
    if (handlers == nullptr) continue;
    if (handlers->in_parent != nullptr && !prepared_stages[i]) continue;
    const auto recover = InChild ? handlers->in_child : handlers->in_parent;
    if (recover != nullptr) recover();
  }
}

}  // namespace

void OnFork(ForkStage stage, const ForkHandlers& handlers) {
  auto& known = fork_handlers[static_cast<size_t>(stage)];
  if (known.load(std::memory_order_acquire) != nullptr) return;
  // Unlike a static's guard, this starts afresh in a child.
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    pthread_atfork(PrepareForFork, RecoverFromFork<false>,
                   RecoverFromFork<true>);
  });
  known = &handlers;
}
#else
void OnFork(ForkStage /*stage*/, const ForkHandlers& /*handlers*/) {}
#endif

}  // namespace ndbridge::inline v1::internal
