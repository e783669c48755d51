// In a worker: the background task that interrupts a call when the host says
// so, and ends the process when the host has ended.

#ifndef NDBRIDGE_EMBED_INTERNAL_SERVING_HOST_WATCH_H_
#define NDBRIDGE_EMBED_INTERNAL_SERVING_HOST_WATCH_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/platform/internal/children.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/worker/internal/ring_channel.h"

namespace ndbridge::inline v1::internal {

// Only the main thread may call it.
class HostWatch {
 public:
  // The result is never destroyed, so it also works while Python exits. Needs
  // the GIL. Fails with FailedPrecondition if no host has started this process.
  static absl::StatusOr<HostWatch*> Start();

  Channel& channel() { return channel_; }
  // Any thread may call this. One may read the channel while another writes it.
  Channel& side_channel() { return host_->side_channel(); }

  // Between these two the channel must be left alone, and a kInterrupt there
  // cancels the options that the first returns. `interrupted` says that one has
  // been read already.
  CallOptions BeginCall(bool interrupted);
  void EndCall();

 private:
  explicit HostWatch(std::unique_ptr<Parent> host) : host_(std::move(host)) {}

  // Returns whether the call is late, and so needs another look.
  bool Look();
  void ScheduleLooks();

  const std::unique_ptr<Parent> host_;
  RingChannel channel_{host_->channel(), host_->memory()};
  Cancellation cancellation_;

  Mutex mutex_;
  bool in_call_ ABSL_GUARDED_BY(mutex_) = false;
  // Since this call was cancelled.
  uint64_t late_looks_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_SERVING_HOST_WATCH_H_
