#include "ndbridge/worker/internal/watched_child.h"

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/background.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr size_t kLastErrorBytes = 8 << 10;
constexpr size_t kErrorPiece = 4096;
// The time between two ticks.
constexpr std::chrono::milliseconds kWatchPause{100};
// How often to look for the child's end while the pipe is not being read.
constexpr std::chrono::milliseconds kStalledPause{10};
// How long the output of a child that has ended waits for room.
constexpr std::chrono::seconds kOutputLife{30};

}  // namespace

absl::StatusOr<std::shared_ptr<WatchedChild>> WatchedChild::Start(
    const Launch& launch) {
  auto watched = std::make_shared<WatchedChild>();
  WatchedChild& self = *watched;
  const MutexLock lock(self.mutex_);
  self.last_errors_.reserve(kLastErrorBytes + kErrorPiece);
  self.unwritten_.reserve(2 * kErrorPiece);
  NDBRIDGE_ASSIGN_OR_RETURN(self.child_,
                            Child::Start(launch.command, launch.environment));
  self.channel_.emplace(self.child_->channel(), self.child_->memory(),
                        self.child_->alarm());
  return self.self_ = watched;
}

void WatchedChild::Watch(absl::FunctionRef<void()> tick) {
  for (auto patience = kExitWait; !has_ended_; tick()) {
    if (killed_) patience -= kWatchPause;
    if (patience.count() < 0) {
      // It is stuck in the system, and must still be reaped when it ends.
      const auto reap = [](void* argument) {
        const auto self = static_cast<WatchedChild*>(argument)->self_;
        while (!self->has_ended_) self->Poll(Channel::kForever);
      };
      RunInBackground(reap, this);
      return;
    }
    while (!has_ended_ && !wants_tick_ && !killed_) Poll(Channel::kForever);
    const auto next_tick = After(kWatchPause);
    for (auto left = kWatchPause; !has_ended_ && left.count() > 0;
         left = std::chrono::ceil<std::chrono::milliseconds>(
             next_tick - CallOptions::Clock::now())) {
      Poll(left);
    }
    wants_tick_ = false;
  }
  const auto limit = After(5 * kWatchPause);
  const MutexLock lock(mutex_);
  while (writer_ != nullptr && CallOptions::Clock::now() < limit)
    changed_.wait_until(mutex_, limit);
}

void WatchedChild::Poll(std::chrono::milliseconds wait) {
  if (AwaitRoom()) ReadErrors(wait);
  NoticeEnd();
  StartWriting();
}

bool WatchedChild::AwaitRoom() {
  const MutexLock lock(mutex_);
  if (unwritten_.size() > kErrorPiece) changed_.wait_for(mutex_, kStalledPause);
  return unwritten_.size() <= kErrorPiece;
}

size_t WatchedChild::ReadErrors(std::chrono::milliseconds wait) {
  char piece[kErrorPiece];
  const size_t count = child_->ReadErrors(piece, sizeof piece, wait);
  if (count == 0) return 0;
  const MutexLock lock(mutex_);
  last_errors_.append(piece, count);  // It has the room.
  if (last_errors_.size() > kLastErrorBytes)
    last_errors_.erase(0, last_errors_.size() - kLastErrorBytes);
  CatchNoMemory([&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    unwritten_.append(piece, count);
    return absl::OkStatus();
  }).IgnoreError();
  return count;
}

void WatchedChild::NoticeEnd() {
  std::optional<std::string> ending =
      CatchNoMemory([&]() -> absl::StatusOr<std::optional<std::string>> {
        return child_->Ending();
      }).value_or(std::nullopt);
  if (!ending.has_value()) return;
  has_ended_ = true;
  self_ = nullptr;
  // A process that has left the child's group could write for ever.
  for (int pieces = 0; pieces < 256 && ReadErrors({}) > 0;) ++pieces;
  if (!NDBRIDGE_FAULT("dead_workers_channel_stays_open")) BreakChannels();
  const MutexLock lock(mutex_);
  ending_ = *std::move(ending);
  write_limit_ = {After(kOutputLife)};
  changed_.notify_all();
}

// In the background, because a write can block.
void WatchedChild::StartWriting() {
  MutexLock lock(mutex_);
  if (unwritten_.empty() || writer_ != nullptr) return;
  writer_ = shared_from_this();
  lock.unlock();
  const auto write = [](void* self) {
    static_cast<WatchedChild*>(self)->WriteErrors(/*may_wait=*/true);
  };
  if (RunInBackground(write, this)) return;
  WriteErrors(/*may_wait=*/false);
  RequestTick();  // So that the rest gets another try.
}

void WatchedChild::WriteErrors(bool may_wait) {
  std::shared_ptr<WatchedChild> self;  // Dropped after the lock.
  MutexLock lock(mutex_);
  while (!unwritten_.empty() &&
         CallOptions::Clock::now() < write_limit_.deadline) {
    char piece[kErrorPiece];
    const size_t size = unwritten_.copy(piece, sizeof piece);
    lock.unlock();
    const size_t written = WriteToErrorOutput(piece, size, kWatchPause);
    lock.lock();
    unwritten_.erase(0, written);
    changed_.notify_all();
    if (written == 0 && !may_wait) break;
  }
  self = std::move(writer_);
  changed_.notify_all();
}

void WatchedChild::Kill() {
  child_->Kill();
  killed_ = true;
  child_->Wake();
  BreakChannels();
}

void WatchedChild::BreakChannels() {
  channel().Break();
  side_channel().Break();
}

bool WatchedChild::AwaitEnd(const CallOptions& limits) {
  const MutexLock lock(mutex_);
  while (ending_.empty() && !IsCancelled(limits) &&
         CallOptions::Clock::now() < limits.deadline) {
    changed_.wait_until(mutex_, NextLook(limits));
  }
  return !ending_.empty();
}

std::string WatchedChild::Describe() {
  const MutexLock lock(mutex_);
  return absl::StrCat(
      ending_.empty() ? "was killed" : ending_,
      last_errors_.empty() ? "" : "; its error output ends with:\n",
      last_errors_);
}

}  // namespace ndbridge::inline v1::internal
