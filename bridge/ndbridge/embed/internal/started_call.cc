// Function::Start, for Python in this process.

#include <Python.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/embed/internal/companion.h"
#include "ndbridge/embed/internal/coroutines.h"
#include "ndbridge/embed/internal/python_function.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/python/internal/calls/gate.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/worker/internal/call_state.h"
#include "ndbridge/worker/internal/tasks.h"

namespace ndbridge::inline v1::internal {
namespace {

// A thread of the pool makes the call as CallWith would, but does not wait for
// a coroutine. Before and after that, a periodic look holds it to its limits.
class StartedCall : public std::enable_shared_from_this<StartedCall> {
 public:
  StartedCall(std::shared_ptr<const PythonFunction> function,
              std::vector<Value> arguments, std::shared_ptr<CallState> state)
      : function_(std::move(function)),
        arguments_(std::move(arguments)),
        state_(std::move(state)) {}

  absl::Status Start() {
    NDBRIDGE_RETURN_IF_ERROR(hold_.status());
    state_->CheckWaitsWith(CheckMayAwait</*kNeedsLoop=*/false>);
    const auto self = shared_from_this();
    const MutexLock lock(mutex_);
    absl::Status status = KeepLooking([self] { return self->Look(); });
    if (status.ok()) status = Post(Lane::kCalls, [self] { self->Call(); });
    if (status.ok()) return status;
    phase_ = Phase::kEnded;
    arguments_.clear();
    hold_.ReleaseAfter([] {});
    return status;
  }

  // These two are for CallWithinLimits.
  absl::StatusOr<Value> Run(absl::Span<const Value> arguments) const {
    PyRef coroutine;
    absl::StatusOr<Value> result = function_->Run(arguments, &coroutine);
    if (!coroutine) return result;
    const auto self = std::const_pointer_cast<StartedCall>(shared_from_this());
    NDBRIDGE_RETURN_IF_ERROR(self->Schedule(coroutine.get()));
    return result;
  }
  static auto Copy(absl::Span<const Value> arguments) {
    return PythonFunction::Copy(arguments);
  }

 private:
  enum class Phase : uint8_t { kQueued, kCalling, kAwaiting, kEnded };

  template <bool kNeedsLoop>
  static absl::Status CheckMayAwait() {
    if (kNeedsLoop && IsInTaskStep()) {
      return RuntimeError(
          "a host function that a coroutine has called cannot wait for "
          "another coroutine");
    }
    if (!HoldsGil()) return absl::OkStatus();
    return RuntimeError("a thread that holds the GIL cannot await a call");
  }

  void Call() {
    MutexLock lock(mutex_);
    if (phase_ != Phase::kQueued || result_.has_value()) return;
    phase_ = Phase::kCalling;
    lock.unlock();
    absl::StatusOr<Value> result = CatchNoMemory([&] {
      return CallWithinLimits(*this, absl::MakeConstSpan(arguments_),
                              state_->limits());
    });
    lock.lock();
    if (!result.ok() || !task_.has_value()) result_.emplace(std::move(result));
    phase_ = result_.has_value() ? Phase::kEnded : Phase::kAwaiting;
    if (phase_ != Phase::kEnded) return;
    lock.unlock();
    Finish();
  }

  absl::Status Schedule(PyObject* coroutine) {
    state_->CheckWaitsWith(CheckMayAwait</*kNeedsLoop=*/true>);
    auto done = [self = shared_from_this()](absl::StatusOr<Value> result) {
      if (absl::Status limit = self->Limit(); !limit.ok())
        result = std::move(limit);
      const MutexLock lock(self->mutex_);
      if (self->phase_ == Phase::kEnded) return;
      self->result_ = std::move(result);
      self->HandOver();
    };
    NDBRIDGE_ASSIGN_OR_RETURN(
        StartedCoroutine task,
        StartedCoroutine::Start(coroutine, 0, std::move(done)));
    const GilReleased released;
    MutexLock lock(mutex_);
    if (phase_ == Phase::kCalling) {
      task_ = std::move(task);
    } else {  // The call has been left behind.
      lock.unlock();
      task.Cancel();
    }
    return absl::OkStatus();
  }

  absl::Status Limit() const {
    return CatchNoMemory([&] { return CheckLimits(state_->limits()); });
  }

  // If there is no thread for it, the next look tries again.
  void HandOver() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (phase_ == Phase::kCalling || !result_.has_value()) return;
    const auto finish = [self = shared_from_this()] { self->Finish(); };
    if (Post(Lane::kEndings, finish).ok()) phase_ = Phase::kEnded;
  }

  bool Look() {
    const MutexLock lock(mutex_);
    if (phase_ == Phase::kQueued || phase_ == Phase::kAwaiting) {
      if (absl::Status limit = Limit(); !limit.ok()) result_ = std::move(limit);
      HandOver();
    }
    return phase_ != Phase::kEnded;
  }

  void Finish() {
    MutexLock lock(mutex_);
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
    absl::StatusOr<Value> result = *std::move(result_);
    std::optional<StartedCoroutine> task = std::exchange(task_, std::nullopt);
    lock.unlock();
    if (task.has_value() && !result.ok()) task->Cancel();
    arguments_.clear();
    hold_.ReleaseAfter([&] { state_->Finish(std::move(result)); });
  }

  GateHold hold_;
  const std::shared_ptr<const PythonFunction> function_;
  std::vector<Value> arguments_;
  const std::shared_ptr<CallState> state_;

  Mutex mutex_;
  Phase phase_ ABSL_GUARDED_BY(mutex_) = Phase::kQueued;
  std::optional<StartedCoroutine> task_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::StatusOr<Value>> result_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::Status PythonFunction::Start(std::vector<Value> arguments,
                                   std::shared_ptr<CallState> state) {
  return std::make_shared<StartedCall>(shared_from_this(), std::move(arguments),
                                       std::move(state))
      ->Start();
}

}  // namespace ndbridge::inline v1::internal
