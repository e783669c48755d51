#include "ndbridge/worker/internal/call_state.h"

#include <cstdio>
#include <exception>
#include <functional>
#include <memory>
#include <thread>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/worker/internal/host_calls.h"
#include "ndbridge/worker/internal/reps.h"
#include "ndbridge/worker/internal/tasks.h"

namespace ndbridge::inline v1 {

namespace internal {

CallState::CallState(OnDone on_done, CallOptions::Clock::time_point deadline)
    : limits_{deadline, &cancellation_},
      process_(ProcessId()),
      on_done_(std::move(on_done)) {}

void CallState::Finish(absl::StatusOr<Value> result) {
  MutexLock lock(mutex_);
  result_ = std::move(result);
  finisher_ = std::this_thread::get_id();
  lock.unlock();
  const absl::Status status = CatchNoMemory([&] {
    return CatchHostExceptions("on_done", [&] {
      if (on_done_) std::exchange(on_done_, {})(result_);
      return absl::OkStatus();
    });
  });
  if (!status.ok()) {
    std::fprintf(stderr, "ndbridge: %.*s\n",
                 static_cast<int>(status.message().size()),
                 status.message().data());
  }
  lock.lock();
  done_ = true;
  changed_.notify_all();
}

void CallState::CheckWaitsWith(std::function<absl::Status()> check) {
  const MutexLock lock(mutex_);
  check_ = std::move(check);
  changed_.notify_all();
}

bool CallState::done() {
  if (process_ != ProcessId()) return true;
  const MutexLock lock(mutex_);
  return done_;
}

absl::StatusOr<Value> CallState::Await(const CallOptions& options) {
  if (process_ != ProcessId())
    return RuntimeError("a forked child cannot await its parent's call");
  const WaitingForTask waiting;
  const MutexLock lock(mutex_);
  while (!done_ && finisher_ != std::this_thread::get_id()) {
    if (check_) NDBRIDGE_RETURN_IF_ERROR(check_());
    if (absl::Status limit = CheckLimits(options); !limit.ok()) {
      Cancel();
      return limit;
    }
    changed_.wait_until(mutex_, NextLook(options));
  }
  return result_;
}

}  // namespace internal

absl::StatusOr<PendingCall> Function::Start(absl::Span<const Value> arguments,
                                            internal::CallState::OnDone on_done,
                                            Deadline deadline) const {
  if (rep_ == nullptr)
    return internal::ValueError("the Function was moved from");
  return internal::CatchNoMemory([&]() -> absl::StatusOr<PendingCall> {
    auto state =
        std::make_shared<internal::CallState>(std::move(on_done), deadline);
    NDBRIDGE_RETURN_IF_ERROR(
        rep_->Start({arguments.begin(), arguments.end()}, state));
    return PendingCall(std::move(state));
  });
}

bool PendingCall::done() const { return state_ == nullptr || state_->done(); }

absl::StatusOr<Value> PendingCall::Await(const CallOptions& options) const {
  if (state_ == nullptr)
    return internal::ValueError("the PendingCall was moved from");
  return internal::CatchNoMemory([&] { return state_->Await(options); });
}

void PendingCall::Cancel() const {
  if (state_ != nullptr) state_->Cancel();
}

}  // namespace ndbridge::inline v1
