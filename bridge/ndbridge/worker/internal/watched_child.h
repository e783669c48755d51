// A child process, whose error output is passed on and whose end is noticed.

#ifndef NDBRIDGE_WORKER_INTERNAL_WATCHED_CHILD_H_
#define NDBRIDGE_WORKER_INTERNAL_WATCHED_CHILD_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/platform/internal/children.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/worker/internal/launch.h"
#include "ndbridge/worker/internal/ring_channel.h"

namespace ndbridge::inline v1::internal {

// While the host's standard error is a full pipe, the child's own writes wait,
// but nothing here waits past its limit. Thread-safe.
class WatchedChild : public std::enable_shared_from_this<WatchedChild> {
 public:
  // How long a child that is dying, or has been killed, may take to end.
  static constexpr std::chrono::milliseconds kExitWait{2000};

  // Fails as Child::Start does. The caller must then call Watch.
  static absl::StatusOr<std::shared_ptr<WatchedChild>> Start(
      const Launch& launch);

  // Does the watching, on which the other methods rely, and calls `tick` when
  // asked to. Returns when the child has ended, and its error output has had a
  // moment to be passed on; or else kExitWait after Kill.
  void Watch(absl::FunctionRef<void()> tick);

  // Sees that a tick begins within a tenth of a second. Ticks are that far
  // apart, and without a request the watching thread sleeps. A tick may ask for
  // the next.
  void RequestTick() {
    if (!wants_tick_ && !wants_tick_.exchange(true)) child_->Wake();
  }

  // Both break when the child ends or is killed. One thread may read the second
  // while another writes it.
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): Start has made it.
  Channel& channel() { return *channel_; }
  Channel& side_channel() { return child_->side_channel(); }

  void Terminate() { child_->Terminate(); }
  void Kill();

  bool has_ended() const { return has_ended_; }
  // Returns whether it has ended within `limits`.
  bool AwaitEnd(const CallOptions& limits);

  // As in "exited with code 3", and the end of its error output. It may throw
  // std::bad_alloc.
  std::string Describe();

 private:
  void Poll(std::chrono::milliseconds wait);
  bool AwaitRoom();
  size_t ReadErrors(std::chrono::milliseconds wait);
  void NoticeEnd();
  void BreakChannels();
  void StartWriting();
  void WriteErrors(bool may_wait);

  std::unique_ptr<Child> child_;
  std::optional<RingChannel> channel_;
  std::atomic<bool> has_ended_ = false;
  std::atomic<bool> killed_ = false;
  std::atomic<bool> wants_tick_ = false;

  // The watching thread's, until the child has ended.
  std::shared_ptr<WatchedChild> self_;

  Mutex mutex_;
  std::condition_variable_any changed_;
  // Empty until its last output has been read.
  std::string ending_ ABSL_GUARDED_BY(mutex_);
  std::string last_errors_ ABSL_GUARDED_BY(mutex_);
  std::string unwritten_ ABSL_GUARDED_BY(mutex_);
  CallOptions write_limit_ ABSL_GUARDED_BY(mutex_);
  // This object, while WriteErrors runs.
  std::shared_ptr<WatchedChild> writer_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_WATCHED_CHILD_H_
