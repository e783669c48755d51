#include "ndbridge/device/internal/gpu.h"

#include <atomic>

#include "ndbridge/platform/internal/fork.h"
#include "ndbridge/platform/internal/process.h"

namespace ndbridge::inline v1::internal {
namespace {

constinit std::atomic<bool> forked = false;
constinit std::atomic<bool> stopped = false;
constinit thread_local bool uses_driver = false;

}  // namespace

void NoteDriverInUse() {
  static constexpr ForkHandlers kHandlers = {.in_child = [] { forked = true; }};
  OnFork(ForkStage::kDevices, kHandlers);
}

bool DriverWasForked() { return forked.load(std::memory_order_relaxed); }

void NoteDriverEnding() { stopped = true; }

bool DriverIsGone() { return stopped || forked || OtherThreadsWereEnded(); }

void NoteThreadUsesDriver() { uses_driver = true; }
bool ThreadUsesDriver() { return uses_driver; }

}  // namespace ndbridge::inline v1::internal
