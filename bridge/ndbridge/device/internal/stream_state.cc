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

bool IsCapturing(Lane lane) { return lane.gpu->IsCapturing({lane.handle}); }

// An event for all of a GPU's work would invalidate a capture on any stream.
// The framework's is the one that can be known.
bool FrameworkCaptures(Gpu& gpu) {
  return gpu.IsCapturing(FrameworkStream(gpu.device(), /*may_search=*/false));
}

// While a blocking stream is capturing, any work on the legacy one is an error.
bool IsBarred(Lane lane) {
  return lane.handle == kLegacyStream && lane.gpu->BarsLegacyStream();
}

bool IsSameStream(Lane a, Lane b) {
  return a == b && a.handle != kPerThreadStream;
}

void AddLane(std::vector<Lane>& lanes, Lane lane) {
  if (std::ranges::count(lanes, lane) == 0) lanes.push_back(lane);
}

}  // namespace

StreamState::StreamState(Lane lane, bool ordered, Event event,
                         std::optional<Lane> home)
    : required(lane.handle),
      lane_(lane),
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

StreamState::Sources StreamState::SourcesFor(const Lane* consumer,
                                             bool same_caller) const {
  const auto is_other = [&](Lane lane) {
    return consumer == nullptr || !IsSameStream(lane, *consumer);
  };
  Sources sources;
  if (first != nullptr) {
    const MutexLock lock(first->mutex_);
    std::ranges::copy_if(first->writers_, std::back_inserter(sources.lanes),
                         is_other);
    for (const auto& [writer, event] : first->writes_) {
      if (is_other(writer)) sources.events.push_back(event);
    }
  }
  const MutexLock lock(mutex_);
  if (ordered_) {
    if (is_other(lane_)) AddLane(sources.lanes, lane_);
  } else if (first_event_ != nullptr && !first_event_is_done_) {
    sources.events.push_back(first_event_);
  }
  for (const Lane writer : writers_) {
    if (is_other(writer)) AddLane(sources.lanes, writer);
  }
  for (const auto& write : writes_) sources.events.push_back(write.second);
  sources.all_work = !NDBRIDGE_FAULT("later_writes_ignored") &&
                     std::ranges::any_of(unknown_writers_, [&](Lane writer) {
                       return !same_caller || is_other(writer);
                     });
  return sources;
}

absl::Status StreamState::ForEachEvent(
    const Sources& sources, bool* lane_is_current, Waiter waiter,
    absl::FunctionRef<absl::Status(const Event&)> visit) const {
  for (const Lane lane : sources.lanes) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Event event,
        lane.gpu->Record({lane.handle},
                         lane == lane_ ? lane_is_current : nullptr));
    NDBRIDGE_RETURN_IF_ERROR(visit(event));
  }
  for (const Event& event : sources.events)
    NDBRIDGE_RETURN_IF_ERROR(visit(event));
  if (!sources.all_work || FrameworkCaptures(*lane_.gpu))
    return absl::OkStatus();
  if (const Event all = lane_.gpu->RecordAllWork()) return visit(all);
  return waiter([&] {
    lane_.gpu->Finish();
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
  if (DriverWasForked()) return lane_.gpu->CheckStream({});  // It says why not.
  const Sources sources = SourcesFor(nullptr, /*same_caller=*/false);
  if (std::ranges::any_of(sources.lanes, IsCapturing)) {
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

absl::Status StreamState::MakeFollow(Lane consumer, const Following& how,
                                     Waiter waiter) const {
  if (DriverWasForked()) return Wait();
  Sources sources = SourcesFor(&consumer, how.same_caller);
  if (sources.lanes.empty() && sources.events.empty() && !sources.all_work)
    return absl::OkStatus();
  if (!(how.from_producer && ordered_) && IsCapturing(consumer) &&
      !NDBRIDGE_FAULT("capture_waits_for_old_event")) {
    Sources outside = {sources.lanes, std::exchange(sources.events, {})};
    std::erase_if(outside.lanes, IsCapturing);
    std::erase_if(sources.lanes, [&](Lane lane) {
      return std::ranges::count(outside.lanes, lane) != 0;
    });
    // A graph that is launched on a blocking stream follows the legacy one
    // anyway.
    std::erase_if(outside.lanes, IsBarred);
    sources.all_work = false;
    NDBRIDGE_RETURN_IF_ERROR(
        ForEachEvent(outside, nullptr, waiter, [&](const Event& event) {
          return waiter([&] { return event->Wait(); });
        }));
    Forget(outside.events);
  }
  return ForEachEvent(
      sources, how.lane_is_current, waiter, [&](const Event& event) {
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
    NDBRIDGE_RETURN_IF_ERROR(lane_.gpu->MakeWait({}, *event));
  return lane_.gpu->Record({});
}

void StreamState::NoteUse(Lane user, bool lasts) const {
  if (!home_.has_value() || user == *home_) return;
  const MutexLock lock(mutex_);
  if (lasts || user.handle == kLegacyStream) {
    AddLane(users_, user);
  } else {
    has_unknown_users_ = true;
  }
}

void StreamState::NoteUnknownUse() const {
  const MutexLock lock(mutex_);
  has_unknown_users_ = home_.has_value();
}

void StreamState::NoteUnknownWrites(Lane writer) const {
  const MutexLock lock(mutex_);
  if (unknown_writers_.size() < 2) AddLane(unknown_writers_, writer);
}

void StreamState::AddWrite(Lane writer, Event event) const {
  const MutexLock lock(mutex_);
  std::erase_if(writes_, [&](const auto& write) {
    return IsSameStream(write.first, writer);
  });
  writes_.emplace_back(writer, std::move(event));
}

absl::Status StreamState::NoteWrite(Lane writer, bool lasts) const {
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
  if (lasts) AddLane(writers_, writer);
  return absl::OkStatus();
}

bool StreamState::HasToJoin() const {
  const MutexLock lock(mutex_);
  return !users_.empty() || has_unknown_users_;
}

absl::StatusOr<bool> StreamState::Join(bool outside_capture) const {
  if (!home_.has_value() || !CanUseHome()) return true;
  const Lane home = *home_;
  std::vector<Lane> waiters = {home};
  const auto made_from = parent.lock();  // While it lives, so does its stream.
  if (made_from != nullptr) AddLane(waiters, made_from->lane_);
  MutexLock lock(mutex_);
  const std::vector<Lane> users = users_;
  const bool has_unknown_users = has_unknown_users_;
  lock.unlock();
  const bool unchanged =
      followed_home && borrower == std::this_thread::get_id();
  if (!unchanged && !NDBRIDGE_FAULT("join_ignores_capture")) {
    const bool in_capture = IsCapturing(home);
    const auto differs = [&](Lane lane) {
      return IsBarred(lane) ||
             (lane != home && IsCapturing(lane) != in_capture);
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
    for (const Lane lane : waiters) {
      status.Update(lane.gpu->MakeWait({lane.handle}, *event,
                                       unchanged && home_was_current));
    }
    return status;
  };
  for (const Lane user : users) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Event event,
                              user.gpu->Record({user.handle}));
    NDBRIDGE_RETURN_IF_ERROR(follow(event));
  }
  if (has_unknown_users && !IsCapturing(home) &&
      !FrameworkCaptures(*lane_.gpu)) {
    if (const Event all = lane_.gpu->RecordAllWork())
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
