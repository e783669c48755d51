#include "ndbridge/worker/internal/watched_child.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/threads.h"
#include "ndbridge/worker/internal/launch.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr size_t kLastErrorBytes = 8 << 10;
constexpr size_t kErrorPiece = 4096;
// How often the thread looks for an end that has closed no pipe, because the
// child's own children have them too.
constexpr std::chrono::milliseconds kWatchPause{100};
// How long the output of a child that has ended waits for room.
constexpr std::chrono::seconds kOutputLife{30};

}  // namespace

WatchedChild::WatchedChild() {
  last_errors_.reserve(kLastErrorBytes + kErrorPiece);
  unwritten_.reserve(kErrorPiece);
}

absl::StatusOr<std::shared_ptr<WatchedChild>> WatchedChild::Start(
    const std::vector<std::string>& command, const Environment& environment) {
  auto watched = std::make_shared<WatchedChild>();
  auto watchers = std::make_unique<std::shared_ptr<WatchedChild>>(watched);
  NDBRIDGE_ASSIGN_OR_RETURN(watched->child_,
                            Child::Start(command, environment));
  if (!StartThread("ndbridge-watch", RunWatcher, watchers.get())) {
    watched->Kill();
    watched->Watch();
    return MemoryError("cannot start a thread for a worker");
  }
  static_cast<void>(watchers.release());  // NOLINT: the thread has it.
  return watched;
}

void WatchedChild::RunWatcher(void* argument) {
  using Reference = std::shared_ptr<WatchedChild>;
  const std::unique_ptr<Reference> self(static_cast<Reference*>(argument));
  (*self)->Watch();
}

void WatchedChild::Watch() {
  for (std::chrono::milliseconds pause{1}; !has_ended_; NoticeEnd()) {
    if (!WriteErrors()) continue;
    std::unique_lock reading(reading_);
    if (has_ended_ || ReadErrors(kWatchPause) != Channel::kClosed) continue;
    reading.unlock();
    std::this_thread::sleep_for(pause);
    pause = std::min(2 * pause, kWatchPause);
  }
  AwaitEnd({});
  const auto give_up = After(kOutputLife);
  while (!WriteErrors() && CallOptions::Clock::now() < give_up) {
  }
  const std::lock_guard lock(mutex_);
  silent_ = true;
  changed_.notify_all();
}

// The caller holds `reading_`.
ptrdiff_t WatchedChild::ReadErrors(std::chrono::milliseconds wait) {
  char piece[kErrorPiece];
  const ptrdiff_t count = child_->errors().Read(piece, sizeof piece, wait);
  if (count <= 0) return count;
  const std::lock_guard lock(mutex_);
  last_errors_.append(piece, count);  // It has the room.
  if (last_errors_.size() > kLastErrorBytes)
    last_errors_.erase(0, last_errors_.size() - kLastErrorBytes);
  CatchNoMemory([&] {
    unwritten_.append(piece, count);
    return absl::OkStatus();
  }).IgnoreError();
  return count;
}

// Writes one piece, and returns whether that was the last.
bool WatchedChild::WriteErrors() {
  char piece[kErrorPiece];
  std::unique_lock lock(mutex_);
  const size_t size = unwritten_.copy(piece, sizeof piece);
  if (size == 0) return true;
  lock.unlock();
  writing_ = true;
  const size_t written = WriteToErrorOutput(piece, size, kWatchPause);
  writing_ = false;
  lock.lock();
  return unwritten_.erase(0, written).empty();
}

void WatchedChild::NoticeEnd() {
  std::optional<std::string> ending =
      CatchNoMemory([&]() -> absl::StatusOr<std::optional<std::string>> {
        return child_->Ending();
      }).value_or(std::nullopt);
  if (!ending.has_value() || has_ended_.exchange(true)) return;
  const std::lock_guard reading(reading_);
  // A process that has left the child's group could write for ever.
  for (int pieces = 0; pieces < 256 && ReadErrors({}) > 0;) ++pieces;
  if (!NDBRIDGE_FAULT("dead_workers_channel_stays_open")) channel().Break();
  const std::lock_guard lock(mutex_);
  ending_ = *std::move(ending);
  changed_.notify_all();
}

void WatchedChild::CheckForEnd() {
  if (writing_) NoticeEnd();
}

void WatchedChild::Kill() {
  child_->Kill();
  channel().Break();
}

bool WatchedChild::AwaitEnd(const CallOptions& limits) {
  for (;;) {
    CheckForEnd();
    std::unique_lock lock(mutex_);
    const auto look =
        std::min(limits.deadline, After(std::chrono::milliseconds(5)));
    if (changed_.wait_until(lock, look, [&] { return !ending_.empty(); }))
      return true;
    if (IsCancelled(limits) || look == limits.deadline) return false;
  }
}

void WatchedChild::AwaitSilence(CallOptions::Clock::time_point deadline) {
  if (!AwaitEnd({deadline})) return;
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, std::min(deadline, After(5 * kWatchPause)),
                      [&] { return silent_; });
}

std::string WatchedChild::Story() {
  const std::lock_guard lock(mutex_);
  return absl::StrCat(
      ending_.empty() ? "was killed" : ending_,
      last_errors_.empty() ? "" : "; its error output ends with:\n",
      last_errors_);
}

}  // namespace ndbridge::inline v1::internal
