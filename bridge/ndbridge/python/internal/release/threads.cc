#include "ndbridge/python/internal/release/threads.h"

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <thread>

#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/platform/internal/background.h"
#include "ndbridge/platform/internal/fork.h"
#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1::internal {
namespace {

// Between batches, so that a storm of releases does not fight for the GIL.
constexpr std::chrono::milliseconds kPause{1};
// Empty polls before sleeping. A wake costs the releasing thread a system
// call, which a steady stream of releases then never pays.
constexpr int kIdlePolls = 100;
// A helper joins when a release took kSlow with kBacklog others pending, or
// when none has started for kStuck while the backlog grows.
constexpr int64_t kBacklog = 16;
constexpr std::chrono::microseconds kSlow{250};
constexpr std::chrono::milliseconds kStuck{20};

struct Membership {
  const ReleaseThreads* threads = nullptr;
  uint32_t role = 0;  // kRunning or kOneHelper.
};
constinit thread_local Membership membership;

}  // namespace

void ReleaseThreads::Push(ReleaseNode* node) {
  if (job_.queue->Push(node) % kBacklog == 0) [[unlikely]] {
    Clock::rep start = last_start_;
    const Clock::duration now = Clock::now().time_since_epoch();
    if (start != 0 && now - Clock::duration(start) > kStuck &&
        last_start_.compare_exchange_strong(start, now.count())) {
      AddHelper();
    }
  }
  Rouse();
}

void ReleaseThreads::Rouse() {
  const uint32_t state = state_;
  if ((state & ~kHelpers) == kRunning || (state & kStopBits) != 0 ||
      !HasWaiting()) {
    return;
  }
  (state & kAsleep) != 0 ? Wake() : Start();
}

bool ReleaseThreads::Launch(void (*main)(void*)) {
  return job_.name != nullptr ? StartThread(job_.name, main, this)
                              : RunInBackground(main, this);
}

void ReleaseThreads::Start() {
  uint32_t state = state_;
  do {
    if ((state & (kStopBits | kRunning)) != 0) return;
  } while (!state_.compare_exchange_weak(state, state | kRunning));
  const auto main = [](void* self) {
    static_cast<ReleaseThreads*>(self)->Serve();
  };
  // On failure the next push tries again.
  if (!Launch(main)) state_ &= ~kRunning;
}

void ReleaseThreads::AddHelper() {
  if (NDBRIDGE_FAULT("no_helpers")) return;
  uint32_t state = state_;
  do {
    // With no thread left, a Join may have returned.
    if (Halts(state) || (state & (kRunning | kHelpers)) == 0 ||
        (state & kHelpers) == kHelpers) {
      return;
    }
  } while (!state_.compare_exchange_weak(state, state + kOneHelper));
  const auto main = [](void* self) {
    static_cast<ReleaseThreads*>(self)->Help();
  };
  if (!Launch(main)) state_ -= kOneHelper;
}

void ReleaseThreads::Wake() {
  if ((state_.fetch_and(~kAsleep) & kAsleep) != 0) wake_.Post();
}

void ReleaseThreads::Serve() {
  membership = {this, kRunning};
  const bool lowered = ThreadIsLowered();
  for (;;) {
    const uint32_t before = state_;
    const bool busy = HasWaiting();
    if (busy && !Halts(before)) RunBatch();
    if ((before & kStopBits) != 0 || lowered) break;
    if (!AwaitWork(busy ? kIdlePolls : 0)) break;
  }
  EndThread(kRunning);
}

void ReleaseThreads::Help() {
  membership = {this, kOneHelper};
  while (HasWaiting() && !Halts(state_)) {
    RunBatch();
    if ((state_ & kClosed) != 0) break;
  }
  EndThread(kOneHelper);
}

void ReleaseThreads::RunBatch() {
  job_.begin_batch();
  {
    const SignalsUnblocked signals;
    ReleaseQueue* queue = job_.queue;
    const ReleaseQueue::Mark end = queue->End();
    for (Clock::time_point start = Clock::now(); !Halts(state_);) {
      last_start_.store(start.time_since_epoch().count(),
                        std::memory_order_relaxed);
      if (!queue->RunOne(end, job_.run)) break;
      const Clock::time_point now = Clock::now();
      if (now - start > kSlow && queue->pending() >= kBacklog) AddHelper();
      start = now;
    }
  }
  if ((state_ & kHelpers) == 0) last_start_ = 0;
  job_.end_batch();
}

bool ReleaseThreads::AwaitWork(int polls) {
  for (; polls > 0; --polls) {
    if ((state_ & kStopBits) != 0) return true;
    std::this_thread::sleep_for(kPause);
    if (HasWaiting()) return true;
  }
  if (job_.name == nullptr) return false;
  uint32_t state = state_;
  do {
    if ((state & kStopBits) != 0) return true;
  } while (!state_.compare_exchange_weak(state, state | kAsleep));
  // A push that came before the flag saw no reason to wake us.
  if (HasWaiting()) Wake();
  wake_.Wait();
  return true;
}

void ReleaseThreads::EndThread(uint32_t role) {
  if (!abandoned()) job_.end_thread();
  if (job_.name != nullptr) {
    NoteThreadEnding();
  } else if ((state_ & kStopBits) != 0) {
    EndThreadAfterTask();
  }
  membership = {};
  state_ -= role;
  Rouse();  // A push may have relied on this thread.
}

void ReleaseThreads::Suspend() {
  state_ += kOneSuspension;
  Wake();
}

void ReleaseThreads::Resume() {
  // The caller may have arrived in the middle of a fork, and never suspended.
  uint32_t state = state_;
  while (state >= kOneSuspension &&
         !state_.compare_exchange_weak(state, state - kOneSuspension)) {
  }
  Rouse();
}

bool ReleaseThreads::Close() {
  Rouse();
  const bool first = (state_.fetch_or(kClosed) & kClosed) == 0;
  Wake();
  return first;
}

bool ReleaseThreads::Join(std::chrono::milliseconds limit) {
  if (membership.threads == this) return false;
  const Clock::time_point deadline = Clock::now() + limit;
  while (has_threads()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return AwaitEndingThreads(deadline);
}

void ReleaseThreads::ResetInChild(bool suspended) {
  state_ = (state_ & (kClosed | kAbandoned)) |
           (suspended ? kOneSuspension : 0) |
           (membership.threads == this ? membership.role : 0);
  last_start_ = 0;
  std::construct_at(&wake_);
  if (NDBRIDGE_FAULT("child_keeps_releases")) return;
  job_.queue->Forget();
}

}  // namespace ndbridge::inline v1::internal
