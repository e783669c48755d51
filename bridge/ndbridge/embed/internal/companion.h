// Lets a caller leave a call that is late and cannot be interrupted. For that,
// a call with limits runs on a companion: a thread that serves one thread of
// the host's, and ends with it.

#ifndef NDBRIDGE_EMBED_INTERNAL_COMPANION_H_
#define NDBRIDGE_EMBED_INTERNAL_COMPANION_H_

#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/python/internal/calls/call.h"

namespace ndbridge::inline v1::internal {

// Whether a call that this thread makes with `options` goes to its companion.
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

// CallPython on this thread's companion. `steps` must own all that it uses.
template <class Steps>
auto CallOnCompanion(const CallOptions& options, Steps steps)
    -> decltype(steps()) {
  struct Task final : CompanionTask {
    explicit Task(Steps given) : steps(std::move(given)) {}
    void Run(const CallOptions& limits) override {
      result.emplace(CallPython(limits, std::ref(steps)));
    }
    Steps steps;
    std::optional<decltype(std::declval<Steps>()())> result;
  };
  const auto task = std::make_shared<Task>(std::move(steps));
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
