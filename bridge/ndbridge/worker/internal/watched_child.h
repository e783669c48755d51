// A child process, and the thread that passes its error output on and notices
// its end.

#ifndef NDBRIDGE_WORKER_INTERNAL_WATCHED_CHILD_H_
#define NDBRIDGE_WORKER_INTERNAL_WATCHED_CHILD_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/platform/internal/children.h"

namespace ndbridge::inline v1::internal {

// While the host's standard error is a full pipe, the child's own writes wait,
// but nothing here waits past its limit. Thread-safe.
class WatchedChild {
 public:
  // Fails as Child::Start does. The result lives until the child has ended.
  static absl::StatusOr<std::shared_ptr<WatchedChild>> Start(
      const std::vector<std::string>& command, const Environment& environment);

  WatchedChild();

  // It breaks when the child ends or is killed.
  Channel& channel() { return child_->channel(); }

  void Terminate() { child_->Terminate(); }
  void Kill();

  bool has_ended() const { return has_ended_; }
  // Returns whether it has ended within `limits`.
  bool AwaitEnd(const CallOptions& limits);
  // Also waits until all its error output has been passed on.
  void AwaitSilence(CallOptions::Clock::time_point deadline);

  // Stands in for the thread, if that is held up in a write. Call it now and
  // then.
  void CheckForEnd();

  // As in "exited with code 3", and the end of its error output. It may throw
  // std::bad_alloc.
  std::string Story();

 private:
  static void RunWatcher(void* argument);
  void Watch();
  ptrdiff_t ReadErrors(std::chrono::milliseconds wait);
  bool WriteErrors();
  void NoticeEnd();

  std::unique_ptr<Child> child_;
  std::atomic<bool> has_ended_ = false;
  std::atomic<bool> writing_ = false;

  std::mutex reading_;  // For `child_->errors()`. It is taken before `mutex_`.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string ending_;       // Empty until its last output has been read.
  std::string last_errors_;  // The end of its error output.
  std::string unwritten_;    // What has not been passed on yet.
  bool silent_ = false;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_WATCHED_CHILD_H_
