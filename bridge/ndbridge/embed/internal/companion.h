// Lets a caller leave a call that is late and cannot be interrupted. For that,
// a call with limits runs on a companion: a thread that serves one thread of
// the host's, and ends with it. It cannot be a thread of the background pool,
// because a script's per-thread state, in Python and in native libraries, must
// last from call to call, and must not pass to another of the host's threads.

#ifndef NDBRIDGE_EMBED_INTERNAL_COMPANION_H_
#define NDBRIDGE_EMBED_INTERNAL_COMPANION_H_

#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/python/internal/calls/call.h"

namespace ndbridge::inline v1::internal {

// Whether a call that this thread makes with limits goes to its companion.
// One from inside Python does not, because this thread may hold Python's locks.
bool NeedsCompanion(const CallOptions& options);

class CompanionTask {
 public:
  virtual ~CompanionTask() = default;
  virtual void Run(const CallOptions& options) = 0;
};

// Has `task` run, and waits for it. Fails if the task could not start, or has
// been left behind to finish by itself. Call it without the GIL.
absl::Status RunOnCompanion(std::shared_ptr<CompanionTask> task,
                            const CallOptions& options);

// CallPython for `target.Run(request)`, on this thread's companion if the call
// needs that. The call may then outlast its caller, so it holds `target`, and
// runs on `Target::Copy(request)`, which must own all that it refers to.
template <class Target, class Request>
auto CallWithinLimits(const Target& target, const Request& request,
                      const CallOptions& options)
    -> decltype(target.Run(request)) {
  if (!HasLimits(options) || !NeedsCompanion(options))
    return CallPython(options, [&] { return target.Run(request); });
  using Result = decltype(target.Run(request));
  struct Task final : CompanionTask {
    Task(const Target& given, const Request& borrowed)
        : held(given.shared_from_this()), copy(Target::Copy(borrowed)) {}
    void Run(const CallOptions& limits) override {
      result.emplace(CallPython(limits, [&] { return held->Run(copy); }));
    }
    std::shared_ptr<const Target> held;
    decltype(Target::Copy(std::declval<Request>())) copy;
    std::optional<Result> result;
  };
  const auto task = std::make_shared<Task>(target, request);
  NDBRIDGE_RETURN_IF_ERROR(RunOnCompanion(task, options));
  auto& result = *task->result;  // NOLINT(bugprone-unchecked-optional-access)
  // The companion hears of a cancellation only after a moment.
  if (result.ok() && IsCancelled(options)) return CheckLimits(options);
  return std::move(result);
}

// Surrounds the host's code, which may use what the call's caller owns. While
// it lives, this thread's call is not left behind. Any thread.
class InHostCode {
 public:
  InHostCode();
  InHostCode(const InHostCode&) = delete;
  ~InHostCode();

  // The error for the limit if the caller has gone already, or else OK.
  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_COMPANION_H_
