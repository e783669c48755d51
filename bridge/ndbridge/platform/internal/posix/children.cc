#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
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
#include "ndbridge/platform/internal/posix/child_links.h"
#include "ndbridge/platform/internal/posix/descriptors.h"

#ifdef __APPLE__
#include <crt_externs.h>
#define environ (*_NSGetEnviron())  // A library cannot link to the variable.
#endif

namespace ndbridge::inline v1::internal {
namespace {

// The two ends of a connection.
struct Ends {
  explicit operator bool() const { return ours && its; }

  Descriptor ours;
  Descriptor its;
};

Ends NewSockets() {
  int ends[2];
  if (socketpair(AF_UNIX, kStreamSocket, 0, ends) != 0) return Ends();
  if (kMarkNonBlocking) {
    for (const int end : ends) fcntl(end, F_SETFL, O_NONBLOCK);
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Ends NewPipe() {
  int ends[2];
  if (pipe(ends) != 0) return Ends();
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

absl::Status NoDescriptorError() {
  return absl::ResourceExhaustedError(
      "no file descriptor is left for a child process");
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
  PosixChild(Descriptor channel, Ends side, Ends alarm, Descriptor errors,
             ChildMemory memory)
      : channel_(std::move(channel)),
        side_(std::move(side.ours)),
        alarm_(std::move(alarm.ours)),
        waker_(Descriptor(fcntl(alarm.its.get(), F_DUPFD_CLOEXEC, 0))),
        errors_(std::move(errors)),
        memory_(std::move(memory.mapping)) {
    channel_.Enclose(
        {std::move(side.its), std::move(alarm.its), std::move(memory.file)});
  }

  bool ok() const { return waker_.number() >= 0; }

  void Adopt(pid_t id) {
    id_ = id;
    end_notice_ = NewEndNotice(id);
  }

  Channel& channel() override { return channel_; }
  Channel& side_channel() override { return side_; }
  Channel& alarm() override { return alarm_; }
  char* memory() override { return memory_.get(); }

  size_t ReadErrors(char* data, size_t size,
                    std::chrono::milliseconds wait) override {
    if (!end_notice_) {
      // A closed pipe is no sure sign of the end, and nor is an open one of
      // life.
      const auto limit = errors_closed_ ? pause_ : kEndPoll;
      if (wait == Channel::kForever || wait > limit) wait = limit;
      if (errors_closed_) pause_ = std::min(2 * pause_, kEndPoll);
    }
    const auto [has_errors, has_ended, is_woken] =
        AwaitInput({errors_closed_ ? -1 : errors_.number(), end_notice_.get(),
                    alarm_closed_ ? -1 : alarm_.number()},
                   wait);
    // It would stay ready, even while a debugger hides the end from us.
    if (has_ended) end_notice_ = Descriptor();
    if (is_woken) alarm_closed_ = alarm_.Read(data, size, {}) < 0;
    const ptrdiff_t count = has_errors ? errors_.Read(data, size, {}) : 0;
    errors_closed_ |= count < 0;
    return std::max<ptrdiff_t>(count, 0);
  }

  void Wake() override { waker_.Write("w", 1, {}); }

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
  PosixChannel alarm_;
  PosixChannel waker_;  // The child's end of `alarm_`, which it never writes.
  PosixChannel errors_;
  const Mapping memory_;
  pid_t id_ = 0;

  // These are for ReadErrors.
  Descriptor end_notice_;
  bool errors_closed_ = false;
  bool alarm_closed_ = false;
  std::chrono::milliseconds pause_{1};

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

absl::StatusOr<std::unique_ptr<Child>> Child::Start(
    const std::vector<std::string>& arguments, const Environment& environment) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment)
    variables.push_back(absl::StrCat(name, "=", value));
  Ends channel = NewSockets();
  Ends side = NewSockets();
  Ends alarm = NewSockets();
  Ends errors = NewPipe();  // /dev/stderr cannot be opened on a socket.
  if (!channel || !side || !alarm || !errors) return NoDescriptorError();
  absl::StatusOr<ChildMemory> memory = NewChildMemory();
  if (!memory.ok()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot make the shared memory for a child process: ",
                     memory.status().message()));
  }
  auto child = std::make_unique<PosixChild>(
      std::move(channel.ours), std::move(side), std::move(alarm),
      std::move(errors.ours), *std::move(memory));
  if (!child->ok()) return NoDescriptorError();
  pid_t id = 0;
  const int error =
      Spawn(&id, PointersTo(arguments).data(), PointersTo(variables).data(),
            channel.its.get(), errors.its.get());
  if (error == 0) {
    child->Adopt(id);
    return child;
  }
  return absl::Status(
      error == EAGAIN || error == ENOMEM ? absl::StatusCode::kResourceExhausted
                                         : absl::StatusCode::kNotFound,
      absl::StrCat("cannot run '", arguments[0], "': ", ErrorText(error)));
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_POSIX
