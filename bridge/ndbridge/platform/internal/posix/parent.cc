#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <memory>
#include <utility>

#include "ndbridge/platform/internal/children.h"
#include "ndbridge/platform/internal/posix/child_links.h"
#include "ndbridge/platform/internal/posix/descriptors.h"

namespace ndbridge::inline v1::internal {
namespace {

class PosixParent final : public Parent {
 public:
  explicit PosixParent(Descriptor end) : channel_(std::move(end)) {}

  absl::Status MapMemory() {
    const Descriptor file = std::move(enclosures_[kMemoryEnclosure]);
    absl::StatusOr<Mapping> memory = MapChildMemory(file);
    if (!memory.ok()) return memory.status();
    memory_ = *std::move(memory);
    return absl::OkStatus();
  }

  Channel& channel() override { return channel_; }
  Channel& side_channel() override { return side_; }
  char* memory() override { return memory_.get(); }

  void AwaitAlarm() override {
    if (IsGone()) End();
    const auto wait =
        end_notice_ && alarm_.number() >= 0 ? Channel::kForever : kEndPoll;
    const auto ready =
        AwaitInput({alarm_.number(), end_notice_.get(), -1}, wait);
    if (char bytes[64]; ready[0] && alarm_.Read(bytes, sizeof bytes, {}) < 0)
      End();
    if (ready[1]) end_notice_ = Descriptor();
  }

  void WakeMainThread() override { pthread_kill(main_thread_, wake_signal()); }
  int wake_signal() const override { return SIGURG; }

 private:
  // Either sign can fail: a fork of the parent keeps its end of the channel
  // open, and a launcher between the two outlives it. macOS reports POLLHUP
  // only if it is asked for.
  bool IsGone() const {
    return getppid() != id_ ||
           (AwaitEvents(channel_.number(), POLLHUP, {}) & POLLHUP) != 0;
  }

  [[noreturn]] static void End() {
    if (getpgrp() == getpid()) kill(0, SIGKILL);
    _exit(1);
  }

  PosixChannel channel_;
  const pid_t id_ = getppid();
  const pthread_t main_thread_ = pthread_self();
  Enclosures enclosures_ = channel_.ReceiveEnclosures();
  PosixChannel side_{std::move(enclosures_[kSideEnclosure])};
  PosixChannel alarm_{std::move(enclosures_[kAlarmEnclosure])};
  Descriptor end_notice_ = NewEndNotice(id_);
  Mapping memory_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Parent>> Parent::Open() {
  Descriptor end(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3));
  int type = 0;
  socklen_t size = sizeof type;
  if (getsockopt(end.get(), SOL_SOCKET, SO_TYPE, &type, &size) != 0)
    return absl::FailedPreconditionError("only a host can start a worker");
  auto parent = std::make_unique<PosixParent>(std::move(end));
  if (absl::Status status = parent->MapMemory(); !status.ok()) return status;
  return parent;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_POSIX
