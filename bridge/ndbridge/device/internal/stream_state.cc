#include "ndbridge/device/internal/stream_state.h"

#include <algorithm>
#include <iterator>
#include <memory>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/platform/internal/mutex.h"

namespace ndbridge::inline v1::internal {
namespace {

bool IsCapturing(GpuStream gpu_stream) {
  return gpu_stream.gpu->IsCapturing({gpu_stream.handle});
}

// An event for all of a GPU's work would invalidate a capture on any stream.
// The framework's is the one that can be known.
bool FrameworkCaptures(Gpu& gpu) {
  return gpu.IsCapturing(FrameworkStream(gpu.device(), /*may_search=*/false));
}

// While a blocking stream is capturing, any work on the legacy one is an error.
bool IsBarred(GpuStream gpu_stream) {
  return gpu_stream.handle == kLegacyStream &&
         gpu_stream.gpu->BarsLegacyStream();
}

bool IsSameStream(GpuStream a, GpuStream b) {
  return a == b && a.handle != kPerThreadStream;
}

void AddStream(std::vector<GpuStream>& streams, GpuStream gpu_stream) {
  if (std::ranges::count(streams, gpu_stream) == 0)
    streams.push_back(gpu_stream);
}

}  // namespace

StreamState::StreamState(GpuStream gpu_stream, bool ordered, Event event,
                         std::optional<GpuStream> home)
    : required(gpu_stream.handle),
      gpu_stream_(gpu_stream),
      ordered_(ordered),
      first_event_(std::move(event)),
      home_(home) {}

const StreamState* StreamState::Of(const Tensor& tensor) {
  const ReadyEvent* ready = TensorAccess::Get(tensor)->ready.get();
  return ready != nullptr ? ready->stream_state() : nullptr;
}

bool StreamState::CanUseHome() const {
  return home_.has_value() && (home_lasts || home_->handle == kLegacyStream ||
                               borrower == std::this_thread::get_id() ||
                               (is_current != nullptr && is_current(*home_)));
}

bool StreamState::IsJustAnEvent() const {
  const MutexLock lock(mutex_);
  return !ordered_ && first_event_ != nullptr && writers_.empty() &&
         writes_.empty() && unknown_writers_.empty();
}

void* StreamState::cuda_event() const {
  return first_event_ != nullptr ? first_event_->cuda_event() : nullptr;
}

StreamState::Sources StreamState::SourcesFor(const GpuStream* consumer,
                                             bool same_caller) const {
  const auto is_other = [&](GpuStream gpu_stream) {
    return consumer == nullptr || !IsSameStream(gpu_stream, *consumer);
  };
  Sources sources;
  if (first != nullptr) {
    const MutexLock lock(first->mutex_);
    std::ranges::copy_if(first->writers_, std::back_inserter(sources.streams),
                         is_other);
    for (const auto& [writer, event] : first->writes_) {
      if (is_other(writer)) sources.events.push_back(event);
    }
  }
  const MutexLock lock(mutex_);
  if (ordered_) {
    if (is_other(gpu_stream_)) AddStream(sources.streams, gpu_stream_);
  } else if (first_event_ != nullptr && !first_event_is_done_) {
    sources.events.push_back(first_event_);
  }
  for (const GpuStream writer : writers_) {
    if (is_other(writer)) AddStream(sources.streams, writer);
  }
  for (const auto& write : writes_) sources.events.push_back(write.second);
  sources.all_work =
      !NDBRIDGE_FAULT("later_writes_ignored") &&
      std::ranges::any_of(unknown_writers_, [&](GpuStream writer) {
        return !same_caller || is_other(writer);
      });
  return sources;
}

absl::Status StreamState::ForEachEvent(
    const Sources& sources, bool* stream_is_current, Waiter waiter,
    absl::FunctionRef<absl::Status(const Event&)> visit) const {
  for (const GpuStream gpu_stream : sources.streams) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Event event,
        gpu_stream.gpu->Record({gpu_stream.handle}, gpu_stream == gpu_stream_
                                                        ? stream_is_current
                                                        : nullptr));
    NDBRIDGE_RETURN_IF_ERROR(visit(event));
  }
  for (const Event& event : sources.events)
    NDBRIDGE_RETURN_IF_ERROR(visit(event));
  if (!sources.all_work || FrameworkCaptures(*gpu_stream_.gpu))
    return absl::OkStatus();
  if (const Event all = gpu_stream_.gpu->RecordAllWork()) return visit(all);
  return waiter([&] {
    gpu_stream_.gpu->Finish();
    return absl::OkStatus();
  });
}

void StreamState::Forget(const std::vector<Event>& completed) const {
  const auto is_done = [&](const Event& event) {
    return std::ranges::count(completed, event) != 0;
  };
  const MutexLock lock(mutex_);
  first_event_is_done_ |= is_done(first_event_);
  std::erase_if(writes_,
                [&](const auto& write) { return is_done(write.second); });
}

absl::Status StreamState::Wait() const {
  if (DriverWasForked())
    return gpu_stream_.gpu->CheckStream({});  // It says why not.
  const Sources sources = SourcesFor(nullptr, /*same_caller=*/false);
  if (std::ranges::any_of(sources.streams, IsCapturing)) {
    return RuntimeError(
        "the host cannot wait for a tensor whose stream is being captured in a "
        "CUDA graph");
  }
  NDBRIDGE_RETURN_IF_ERROR(
      ForEachEvent(sources, nullptr, RunDirectly,
                   [](const Event& event) { return event->Wait(); }));
  Forget(sources.events);
  return absl::OkStatus();
}

absl::Status StreamState::MakeFollow(GpuStream consumer, const Following& how,
                                     Waiter waiter) const {
  if (DriverWasForked()) return Wait();
  Sources sources = SourcesFor(&consumer, how.same_caller);
  if (sources.streams.empty() && sources.events.empty() && !sources.all_work)
    return absl::OkStatus();
  if (!(how.from_producer && ordered_) && IsCapturing(consumer) &&
      !NDBRIDGE_FAULT("capture_waits_for_old_event")) {
    Sources outside = {sources.streams, std::exchange(sources.events, {})};
    std::erase_if(outside.streams, IsCapturing);
    std::erase_if(sources.streams, [&](GpuStream gpu_stream) {
      return std::ranges::count(outside.streams, gpu_stream) != 0;
    });
    // A graph that is launched on a blocking stream follows the legacy one
    // anyway.
    std::erase_if(outside.streams, IsBarred);
    sources.all_work = false;
    NDBRIDGE_RETURN_IF_ERROR(
        ForEachEvent(outside, nullptr, waiter, [&](const Event& event) {
          return waiter([&] { return event->Wait(); });
        }));
    Forget(outside.events);
  }
  return ForEachEvent(
      sources, how.stream_is_current, waiter, [&](const Event& event) {
        return consumer.gpu->MakeWait({consumer.handle}, *event);
      });
}

absl::StatusOr<Event> StreamState::Snapshot(Waiter waiter) const {
  if (DriverWasForked()) return Wait();
  std::vector<Event> events;
  NDBRIDGE_RETURN_IF_ERROR(
      ForEachEvent(SourcesFor(nullptr, /*same_caller=*/false), nullptr, waiter,
                   [&](const Event& event) {
                     events.push_back(event);
                     return absl::OkStatus();
                   }));
  if (events.size() <= 1) return events.empty() ? nullptr : events[0];
  // The legacy stream gathers them, because it is always there.
  for (const Event& event : events)
    NDBRIDGE_RETURN_IF_ERROR(gpu_stream_.gpu->MakeWait({}, *event));
  return gpu_stream_.gpu->Record({});
}

void StreamState::NoteUse(GpuStream user, bool lasts) const {
  if (!home_.has_value() || user == *home_) return;
  const MutexLock lock(mutex_);
  if (lasts || user.handle == kLegacyStream) {
    AddStream(users_, user);
  } else {
    has_unknown_users_ = true;
  }
}

void StreamState::NoteUnknownUse() const {
  const MutexLock lock(mutex_);
  has_unknown_users_ = home_.has_value();
}

void StreamState::NoteUnknownWrites(GpuStream writer) const {
  const MutexLock lock(mutex_);
  if (unknown_writers_.size() < 2) AddStream(unknown_writers_, writer);
}

void StreamState::AddWrite(GpuStream writer, Event event) const {
  const MutexLock lock(mutex_);
  std::erase_if(writes_, [&](const auto& write) {
    return IsSameStream(write.first, writer);
  });
  writes_.emplace_back(writer, std::move(event));
}

absl::Status StreamState::NoteWrite(GpuStream writer, bool lasts) const {
  // The first state may outlive the stream, so it needs an event.
  const bool tells_first = first != nullptr && !IsCapturing(writer);
  if (!lasts || tells_first) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Event event,
                              writer.gpu->Record({writer.handle}));
    if (!lasts) AddWrite(writer, event);
    if (tells_first) first->AddWrite(writer, event);
    if (const auto made_from = parent.lock();
        tells_first && made_from != nullptr)
      made_from->AddWrite(writer, event);
  }
  NoteUse(writer, lasts);
  const MutexLock lock(mutex_);
  unknown_writers_.clear();  // This caller says when it writes.
  if (lasts) AddStream(writers_, writer);
  return absl::OkStatus();
}

bool StreamState::HasToJoin() const {
  const MutexLock lock(mutex_);
  return !users_.empty() || has_unknown_users_;
}

absl::StatusOr<bool> StreamState::Join(bool outside_capture) const {
  if (!home_.has_value() || !CanUseHome()) return true;
  const GpuStream home = *home_;
  std::vector<GpuStream> waiters = {home};
  const auto made_from = parent.lock();  // While it lives, so does its stream.
  if (made_from != nullptr) AddStream(waiters, made_from->gpu_stream_);
  MutexLock lock(mutex_);
  const std::vector<GpuStream> users = users_;
  const bool has_unknown_users = has_unknown_users_;
  lock.unlock();
  const bool unchanged =
      followed_home && borrower == std::this_thread::get_id();
  if (!unchanged && !NDBRIDGE_FAULT("join_ignores_capture")) {
    const bool in_capture = IsCapturing(home);
    const auto differs = [&](GpuStream gpu_stream) {
      return IsBarred(gpu_stream) ||
             (gpu_stream != home && IsCapturing(gpu_stream) != in_capture);
    };
    if ((in_capture && outside_capture) ||
        std::ranges::any_of(users, differs) ||
        std::ranges::any_of(waiters, differs)) {
      return false;
    }
  }
  if (NDBRIDGE_FAULT("home_does_not_wait")) return true;
  const auto follow = [&](const Event& event) {
    absl::Status status;
    for (const GpuStream gpu_stream : waiters) {
      status.Update(gpu_stream.gpu->MakeWait({gpu_stream.handle}, *event,
                                             unchanged && home_was_current));
    }
    return status;
  };
  for (const GpuStream user : users) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Event event,
                              user.gpu->Record({user.handle}));
    NDBRIDGE_RETURN_IF_ERROR(follow(event));
  }
  if (has_unknown_users && !IsCapturing(home) &&
      !FrameworkCaptures(*gpu_stream_.gpu)) {
    if (const Event all = gpu_stream_.gpu->RecordAllWork())
      NDBRIDGE_RETURN_IF_ERROR(follow(all));
  }
  return true;
}

void StreamState::KeepOrigin(std::shared_ptr<void> origin) const {
  const MutexLock lock(mutex_);
  origin_.swap(origin);
}

std::shared_ptr<void> StreamState::TakeOrigin() const {
  const MutexLock lock(mutex_);
  return std::move(origin_);
}

}  // namespace ndbridge::inline v1::internal
