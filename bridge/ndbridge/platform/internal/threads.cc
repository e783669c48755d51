#include "ndbridge/platform/internal/threads.h"

#include <atomic>
#include <chrono>
#include <cstdint>
#include <iterator>
#include <thread>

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

}  // namespace ndbridge::inline v1::internal
