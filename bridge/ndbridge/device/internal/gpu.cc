#include "ndbridge/device/internal/gpu.h"

#include <atomic>

#include "ndbridge/platform/internal/process.h"

namespace ndbridge::inline v1::internal {
namespace {

constinit std::atomic<bool> forked = false;

}  // namespace

void NoteDriverInUse() {
  OnFork(nullptr, [] { forked = true; });
}

bool DriverWasForked() { return forked.load(std::memory_order_relaxed); }

}  // namespace ndbridge::inline v1::internal
