#include "ndbridge/worker/internal/host_waits.h"

#include <algorithm>
#include <utility>

#include "ndbridge/core/internal/errors.h"

namespace ndbridge::inline v1::internal {
namespace {

constinit thread_local WaitedFor* innermost_wait = nullptr;

}  // namespace

WaitedFor::WaitedFor(const void* pool, int slot)
    : by_{pool, slot}, outer_(std::exchange(innermost_wait, this)) {}

WaitedFor::~WaitedFor() {
  innermost_wait = outer_;
  if (targets_.empty()) return;
  const MutexLock lock(mutex_);
  WaitedFor** link = &first_;
  while (*link != this) link = &(*link)->next_;
  *link = next_;
}

// It ends, because Add never closes a circle.
bool WaitedFor::IsAwaitedBy(const Place& place) const {
  if (place.Meets(by_)) return true;
  for (const WaitedFor* each = first_; each != nullptr; each = each->next_) {
    if (!place.Meets(each->by_)) continue;
    for (const Place& target : each->targets_) {
      if (IsAwaitedBy(target)) return true;
    }
  }
  return false;
}

absl::Status WaitedFor::Add(const Place& target) {
  if (std::ranges::count(targets_, target) != 0) return absl::OkStatus();
  const MutexLock lock(mutex_);
  if (IsAwaitedBy(target)) {
    return RuntimeError(
        "a host function cannot wait for a worker that may be waiting for it, "
        "nor for that worker's pool; use another worker, or Function::Start "
        "without Await");
  }
  targets_.push_back(target);
  if (targets_.size() == 1) next_ = std::exchange(first_, this);
  return absl::OkStatus();
}

absl::Status CheckMayWaitFor(const void* pool, int slot) {
  if (innermost_wait == nullptr) return absl::OkStatus();
  return innermost_wait->Add({pool, slot});
}

}  // namespace ndbridge::inline v1::internal
