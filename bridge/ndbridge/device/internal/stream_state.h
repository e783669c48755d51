// What is known of the streams that work on a tensor's memory.

#ifndef NDBRIDGE_DEVICE_INTERNAL_STREAM_STATE_H_
#define NDBRIDGE_DEVICE_INTERNAL_STREAM_STATE_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/internal/waiter.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/device/internal/gpu.h"
#include "ndbridge/platform/internal/mutex.h"

namespace ndbridge::inline v1::internal {

// A stream, with its GPU, without which a default one means nothing.
struct GpuStream {
  Gpu* gpu;
  uintptr_t handle;

  friend bool operator==(const GpuStream&, const GpuStream&) = default;
};

// The ReadyEvent of a tensor on a GPU, which its views share. Thread-safe.
//
// Under stream order the streams stay valid, so an event is recorded only when
// another stream needs one, and then covers all the work until then. Otherwise
// a stream may be gone by then, and there has to be an event from the start.
class StreamState final : public ReadyEvent {
 public:
  // The tensor is defined on `gpu_stream`. Without stream order, `event` says
  // when. `home` is the stream on which its memory will next be used by its
  // owner.
  StreamState(GpuStream gpu_stream, bool ordered, Event event,
              std::optional<GpuStream> home);

  // Null unless that is its event.
  static const StreamState* Of(const Tensor& tensor);

  GpuStream gpu_stream() const { return gpu_stream_; }
  bool ordered() const { return ordered_; }
  const std::optional<GpuStream>& home() const { return home_; }

  // Whether `home` is sure to exist still.
  bool CanUseHome() const;

  // These are set before it is shared.

  // The first state of the same memory, and the one that this was made from.
  // They learn of the writes that are noted here.
  std::shared_ptr<const StreamState> first;
  std::weak_ptr<const StreamState> parent;
  bool captured = false;  // It was made while `gpu_stream` was capturing.
  // Without stream order, `home` may be destroyed once it is no longer the
  // producer's current stream. If that is set, `is_current` can tell.
  bool home_lasts = true;
  std::function<bool(GpuStream)> is_current;
  // `gpu_stream` has waited for `home`, so both are capturing, or neither is.
  bool followed_home = false;
  // For a scope on this thread, in which no capture begins or ends, and after
  // which the thread's current device is what it was. That saves calls.
  mutable std::thread::id borrower;
  bool home_was_current = false;

  // The stream that was last made to wait for its caller's sake.
  mutable std::atomic<uintptr_t> required;

  absl::Status Wait() const override;
  void* cuda_event() const override;
  const StreamState* stream_state() const override { return this; }

  // Makes `consumer` wait for the elements. A capturing stream cannot wait for
  // work outside its graph, so there the host does, through `waiter`.
  struct Following {
    // The work so far on `consumer` is the caller's own, which it knows of.
    bool same_caller = false;
    // `gpu_stream` is the producer's current stream, so whatever follows it may
    // join a capture.
    bool from_producer = false;
    bool* stream_is_current = nullptr;  // As in Gpu::Record.
  };
  absl::Status MakeFollow(GpuStream consumer, const Following& how,
                          Waiter waiter) const;

  // One event for all that defines the elements now. It is null if nothing is
  // left to wait for.
  absl::StatusOr<Event> Snapshot(Waiter waiter) const;
  // Whether cuda_event() says all that there is to say.
  bool IsJustAnEvent() const;

  // `user` has work on the memory, or will have. It stays valid if `lasts`.
  void NoteUse(GpuStream user, bool lasts) const;
  void NoteUnknownUse() const;
  // It may write at any time from now on, and we will not be told.
  void NoteUnknownWrites(GpuStream writer) const;
  // Its work so far has written.
  absl::Status NoteWrite(GpuStream writer, bool lasts) const;

  // Makes `home`, and the stream of `parent`, wait for all the users. Returns
  // false, and does nothing, if only some of these streams are capturing, or if
  // `outside_capture` and any is.
  bool HasToJoin() const;
  absl::StatusOr<bool> Join(bool outside_capture) const;

  // A framework's own object for the memory, which is given out once.
  void KeepOrigin(std::shared_ptr<void> origin) const;
  std::shared_ptr<void> TakeOrigin() const;

 private:
  // What the elements wait for: streams that stay valid, and events.
  struct Sources {
    std::vector<GpuStream> streams;
    std::vector<Event> events;
    bool all_work = false;
  };
  Sources SourcesFor(const GpuStream* consumer, bool same_caller) const;
  absl::Status ForEachEvent(
      const Sources& sources, bool* stream_is_current, Waiter waiter,
      absl::FunctionRef<absl::Status(const Event&)> visit) const;
  void AddWrite(GpuStream writer, Event event) const;
  void Forget(const std::vector<Event>& completed) const;

  const GpuStream gpu_stream_;
  const bool ordered_;
  const Event first_event_;
  const std::optional<GpuStream> home_;

  mutable Mutex mutex_;
  mutable bool first_event_is_done_ ABSL_GUARDED_BY(mutex_) = false;
  mutable std::vector<GpuStream> writers_ ABSL_GUARDED_BY(mutex_);
  mutable std::vector<std::pair<GpuStream, Event>> writes_
      ABSL_GUARDED_BY(mutex_);  // The last of each.
  mutable std::vector<GpuStream> unknown_writers_
      ABSL_GUARDED_BY(mutex_);  // Only ever compared.
  mutable std::vector<GpuStream> users_ ABSL_GUARDED_BY(mutex_);
  mutable bool has_unknown_users_ ABSL_GUARDED_BY(mutex_) = false;
  mutable std::shared_ptr<void> origin_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_DEVICE_INTERNAL_STREAM_STATE_H_
