// Tensor::WhenReady, and the tasks that wait for events that cannot notify.

#include <deque>
#include <functional>
#include <new>
#include <optional>
#include <utility>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/platform/internal/background.h"
#include "ndbridge/platform/internal/fork.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/mutex.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

// Each task takes the oldest tensor, and ends when none is left.
class EventWaiters {
 public:
  absl::Status Add(const Tensor& tensor, std::function<void()> ready) {
    KeepLoaded();
    static constexpr ForkHandlers kHandlers = {.in_child = ResetInChild};
    OnFork(ForkStage::kReadyEvents, kHandlers);
    const MutexLock lock(mutex_);
    if (queue_ == nullptr) queue_ = new std::deque<Pending>;
    queue_->push_back({tensor, std::move(ready)});
    if (threads_ < kMaxThreads && RunInBackground(Serve, this)) ++threads_;
    if (threads_ != 0) return absl::OkStatus();
    queue_->pop_back();
    return MemoryError("cannot start a thread to wait for a tensor");
  }

 private:
  static constexpr int kMaxThreads = 8;

  struct Pending {
    Tensor tensor;
    std::function<void()> ready;
  };

  static void ResetInChild();

  static void Serve(void* self) {
    while (const auto next = static_cast<EventWaiters*>(self)->Take()) {
      next->tensor.Wait().IgnoreError();
      next->ready();
    }
  }

  std::optional<Pending> Take() {
    const MutexLock lock(mutex_);
    std::optional<Pending> next;
    if (queue_ == nullptr)
      return next;  // A callback forked, and this is the child.
    if (queue_->empty()) {
      --threads_;
    } else {
      next = std::move(queue_->front());
      queue_->pop_front();
    }
    return next;
  }

  Mutex mutex_;
  // Never freed.
  std::deque<Pending>* queue_ ABSL_GUARDED_BY(mutex_) = nullptr;
  int threads_ ABSL_GUARDED_BY(mutex_) = 0;
};

constinit EventWaiters event_waiters;

void EventWaiters::ResetInChild() { new (&event_waiters) EventWaiters; }

}  // namespace
}  // namespace internal

absl::Status Tensor::WhenReady(std::function<void()> ready) const {
  if (rep_ == nullptr) return internal::NullTensorError();
  if (!ready) return internal::ValueError("WhenReady got an empty function");
  return internal::CatchNoMemory([&]() -> absl::Status {
    if (rep_->ready == nullptr) {
      ready();
    } else if (!rep_->ready->CallWhenReady(ready)) {
      return internal::event_waiters.Add(*this, std::move(ready));
    }
    return absl::OkStatus();
  });
}

}  // namespace ndbridge::inline v1
