#include "ndbridge/platform/internal/fork.h"

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>

#include "ndbridge/platform/internal/system.h"
#include "ndbridge/platform/internal/threads.h"

#if NDBRIDGE_POSIX
#include <pthread.h>
#endif

namespace ndbridge::inline v1::internal {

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
