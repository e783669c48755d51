#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/platform/internal/children.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/platform/internal/posix/descriptors.h"

#ifdef __APPLE__
#include <crt_externs.h>
#define environ (*_NSGetEnviron())  // A library cannot link to the variable.
#endif

namespace ndbridge::inline v1::internal {
namespace {

// macOS lets `send` wait in spite of MSG_DONTWAIT, so there the socket itself
// must be marked.
constexpr bool kMarkNonBlocking = !NDBRIDGE_LINUX;

// Returns those of `events` that have come, and any error.
int AwaitEvents(int descriptor, short events, std::chrono::milliseconds wait) {
  pollfd watched = {descriptor, events, 0};
  poll(&watched, 1, static_cast<int>(std::min<int64_t>(wait.count(), INT_MAX)));
  return watched.revents;
}

// What a child gets besides its standard streams. They travel with the first
// byte of its channel, because a launcher may close every other descriptor.
enum Enclosure : uint8_t { kSideChannel, kEnclosureCount };
using Enclosures = std::array<Descriptor, kEnclosureCount>;

// One byte, and room for the Enclosures.
struct FirstByte {
  explicit FirstByte(char value = 0) : byte(value) {
    message.msg_iov = &piece;
    message.msg_iovlen = 1;
    message.msg_control = control;
    message.msg_controllen = sizeof control;
  }
  FirstByte(const FirstByte&) = delete;

  char byte;
  iovec piece = {&byte, 1};
  int numbers[kEnclosureCount] = {};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof numbers)] = {};
  msghdr message = {};
};

class PosixChannel final : public Channel {
 public:
  explicit PosixChannel(Descriptor end) : end_(std::move(end)) {}

  ptrdiff_t Read(char* data, size_t size,
                 std::chrono::milliseconds wait) override {
    if (first_byte_.has_value()) {
      *data = *first_byte_;
      first_byte_.reset();
      return 1;
    }
    if (!end_) return kClosed;
    if ((wait != kForever || kMarkNonBlocking) && Await(POLLIN, wait) == 0)
      return 0;
    return Outcome(read(end_.get(), data, size));
  }

  ptrdiff_t Write(const char* data, size_t size,
                  std::chrono::milliseconds wait) override {
    if (enclosures_.has_value()) return SendEnclosures(*data, *enclosures_);
    const ptrdiff_t sent =
        Outcome(send(end_.get(), data, size, MSG_NOSIGNAL | MSG_DONTWAIT));
    if (sent == 0) Await(POLLOUT, wait);
    return sent;
  }

  void Break() override { shutdown(end_.get(), SHUT_RDWR); }

  int Await(short events, std::chrono::milliseconds wait) const {
    return AwaitEvents(end_.get(), events, wait);
  }

  // The first Write then sends them.
  void Enclose(Enclosures enclosures) {
    enclosures_.emplace(std::move(enclosures));
  }

  // Waits for the first byte, which Read still gives. Those that the other end
  // has not sent are empty.
  Enclosures ReceiveEnclosures() {
    FirstByte first;
    ptrdiff_t count = 0;
    while (count == 0) count = Outcome(recvmsg(end_.get(), &first.message, 0));
    Enclosures enclosures;
    if (count == kClosed) return enclosures;
    first_byte_ = first.byte;
    const cmsghdr* const head = CMSG_FIRSTHDR(&first.message);
    if (head == nullptr || head->cmsg_type != SCM_RIGHTS) return enclosures;
    std::memcpy(first.numbers, CMSG_DATA(head), sizeof first.numbers);
    for (size_t i = 0; i < enclosures.size(); ++i) {
      if (CMSG_LEN((i + 1) * sizeof(int)) <= head->cmsg_len)
        enclosures[i] = Descriptor(first.numbers[i]);
    }
    return enclosures;
  }

 private:
  ptrdiff_t SendEnclosures(char byte, const Enclosures& enclosures) {
    FirstByte first(byte);
    std::ranges::transform(enclosures, first.numbers, &Descriptor::get);
    auto* const head = reinterpret_cast<cmsghdr*>(first.control);
    head->cmsg_level = SOL_SOCKET;
    head->cmsg_type = SCM_RIGHTS;
    head->cmsg_len = CMSG_LEN(sizeof first.numbers);
    std::memcpy(CMSG_DATA(head), first.numbers, sizeof first.numbers);
    const ptrdiff_t sent =
        Outcome(sendmsg(end_.get(), &first.message, MSG_NOSIGNAL));
    if (sent != 0) enclosures_.reset();
    return sent;
  }

  static ptrdiff_t Outcome(ssize_t count) {
    if (count > 0) return count;
    return count < 0 && (errno == EINTR || errno == EAGAIN) ? 0 : kClosed;
  }

  Descriptor end_;
  std::optional<Enclosures> enclosures_;  // Until they are sent.
  std::optional<char> first_byte_;        // Until it is read.
};

// The two ends of a connection.
struct Ends {
  explicit operator bool() const { return ours && its; }

  Descriptor ours;
  Descriptor its;
};

Ends NewSockets() {
  int ends[2];
  if (socketpair(AF_UNIX, kStreamSocket, 0, ends) != 0) return Ends();
  if (kMarkNonBlocking) fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Ends NewPipe() {
  int ends[2];
  if (pipe(ends) != 0) return Ends();
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::string DescribeSignal(int number) {
  constexpr std::pair<int, const char*> kNames[] = {
      {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
      {SIGILL, "SIGILL"},   {SIGKILL, "SIGKILL"}, {SIGSEGV, "SIGSEGV"},
      {SIGTERM, "SIGTERM"}, {SIGTRAP, "SIGTRAP"}};
  std::string text = absl::StrCat("was ended by signal ", number);
  for (const auto& [known, name] : kNames) {
    if (known == number) absl::StrAppend(&text, " (", name, ")");
  }
  return text;
}

class PosixChild final : public Child {
 public:
  PosixChild(Descriptor channel, Ends side, Descriptor errors)
      : channel_(std::move(channel)),
        side_(std::move(side.ours)),
        errors_(std::move(errors)) {
    channel_.Enclose({std::move(side.its)});
  }

  pid_t* id() { return &id_; }

  Channel& channel() override { return channel_; }
  Channel& side_channel() override { return side_; }
  Channel& errors() override { return errors_; }

  void Terminate() override {
    const MutexLock lock(mutex_);
    if (!ending_.has_value()) kill(id_, SIGTERM);
  }

  void Kill() override {
    const MutexLock lock(mutex_);
    if (ending_.has_value()) return;
    kill(id_, SIGKILL);  // It may have left its group.
    kill(-id_, SIGKILL);
  }

  std::optional<std::string> Ending() override {
    const MutexLock lock(mutex_);
    if (ending_.has_value()) return ending_;
    siginfo_t facts = {};
    // Until it is reaped, no other process can be given its number.
    if (waitid(P_PID, id_, &facts, WEXITED | WNOHANG | WNOWAIT) != 0) {
      kill(-id_, SIGKILL);
      return ending_ = "has ended, and the host's SIGCHLD handling hid how";
    }
    if (facts.si_pid == 0) return std::nullopt;
    ending_ = facts.si_code == CLD_EXITED
                  ? absl::StrCat("exited with code ", facts.si_status)
                  : DescribeSignal(facts.si_status);
    kill(-id_, SIGKILL);
    waitpid(id_, nullptr, WNOHANG);
    return ending_;
  }

 private:
  PosixChannel channel_;
  PosixChannel side_;
  PosixChannel errors_;
  pid_t id_ = 0;
  Mutex mutex_;
  std::optional<std::string> ending_ ABSL_GUARDED_BY(mutex_);
};

std::vector<char*> PointersTo(const std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](const std::string& text) {
    return const_cast<char*>(text.c_str());
  });
  return pointers;
}

// Returns 0 or an error number.
int Spawn(pid_t* id, char* const* arguments, char* const* variables, int input,
          int errors) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  int flags =
      POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF;
  int error = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  if (error == 0)
    error = posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
  // Or the child would keep the host's sockets and files open.
#ifdef __APPLE__
  flags |= POSIX_SPAWN_CLOEXEC_DEFAULT;
  posix_spawn_file_actions_addinherit_np(&actions, STDOUT_FILENO);
#elif defined(__GLIBC__) && __GLIBC_MINOR__ >= 34
  posix_spawn_file_actions_addclosefrom_np(&actions, 3);
#endif
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, static_cast<short>(flags));
  if (error == 0) {
    error = posix_spawnp(id, arguments[0], &actions, &attributes, arguments,
                         variables);
  }
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

class PosixParent final : public Parent {
 public:
  explicit PosixParent(Descriptor end) : channel_(std::move(end)) {}

  Channel& channel() override { return channel_; }
  Channel& side_channel() override { return side_; }
  bool HasWritten() override {
    return (channel_.Await(POLLIN, {}) & POLLIN) != 0;
  }

  // Either sign can fail: a fork of the parent keeps its end of the channel
  // open, and a launcher between the two outlives it. macOS reports POLLHUP
  // only if it is asked for.
  void EndIfGone() override {
    if (getppid() == id_ && (channel_.Await(POLLHUP, {}) & POLLHUP) == 0)
      return;
    if (getpgrp() == getpid()) kill(0, SIGKILL);
    _exit(1);
  }

  void WakeMainThread() override { pthread_kill(main_thread_, wake_signal()); }
  int wake_signal() const override { return SIGURG; }

 private:
  PosixChannel channel_;
  const pid_t id_ = getppid();
  Enclosures enclosures_ = channel_.ReceiveEnclosures();
  PosixChannel side_{std::move(enclosures_[kSideChannel])};
  const pthread_t main_thread_ = pthread_self();
};

}  // namespace

std::string VariableName(const std::string& name) { return name; }

// Not through stdio, whose lock would make the host's `exit` wait too.
size_t WriteToErrorOutput(const char* data, size_t size,
                          std::chrono::milliseconds wait) {
  if (AwaitEvents(STDERR_FILENO, POLLOUT, wait) == 0) return 0;
  const ssize_t count =
      write(STDERR_FILENO, data, std::min<size_t>(size, PIPE_BUF));
  if (count > 0) return count;
  return count < 0 && (errno == EINTR || errno == EAGAIN) ? 0 : size;
}

Environment CurrentEnvironment() {
  Environment variables;
  for (char** each = environ; each != nullptr && *each != nullptr; ++each) {
    if (const char* sign = std::strchr(*each, '='))
      variables.emplace(std::string(*each, sign - *each), sign + 1);
  }
  return variables;
}

absl::StatusOr<std::unique_ptr<Parent>> Parent::Open() {
  Descriptor end(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3));
  int type = 0;
  socklen_t size = sizeof type;
  if (getsockopt(end.get(), SOL_SOCKET, SO_TYPE, &type, &size) != 0)
    return absl::FailedPreconditionError("only a host can start a worker");
  return std::make_unique<PosixParent>(std::move(end));
}

absl::StatusOr<std::unique_ptr<Child>> Child::Start(
    const std::vector<std::string>& arguments, const Environment& environment) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment)
    variables.push_back(absl::StrCat(name, "=", value));
  Ends channel = NewSockets();
  Ends side = NewSockets();
  Ends errors = NewPipe();  // /dev/stderr cannot be opened on a socket.
  if (!channel || !side || !errors) {
    return absl::ResourceExhaustedError(
        "no file descriptor is left for a child process");
  }
  auto child = std::make_unique<PosixChild>(
      std::move(channel.ours), std::move(side), std::move(errors.ours));
  const int error =
      Spawn(child->id(), PointersTo(arguments).data(),
            PointersTo(variables).data(), channel.its.get(), errors.its.get());
  if (error == 0) return child;
  return absl::Status(
      error == EAGAIN || error == ENOMEM ? absl::StatusCode::kResourceExhausted
                                         : absl::StatusCode::kNotFound,
      absl::StrCat("cannot run '", arguments[0], "': ", ErrorText(error)));
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_POSIX
