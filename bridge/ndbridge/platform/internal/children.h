// Starting a child process, and talking to it.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_CHILDREN_H_
#define NDBRIDGE_PLATFORM_INTERNAL_CHILDREN_H_

#include <chrono>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace ndbridge::inline v1::internal {

using Environment = std::map<std::string, std::string>;

// This process's variables, as paths.h spells text. Any thread.
Environment CurrentEnvironment();

// The spelling that a variable's name has in those.
std::string VariableName(const std::string& name);

// Writes to this process's standard error, and returns how many bytes it is
// done with. If that is a full pipe it returns 0 after `wait`, as a rule, but
// it can also block. Any thread that StartThread has started.
size_t WriteToErrorOutput(const char* data, size_t size,
                          std::chrono::milliseconds wait);

// One end of a stream of bytes between two processes. Thread-compatible, but
// any thread may call Break.
class Channel {
 public:
  // For a `wait`: as long as it takes.
  static constexpr std::chrono::milliseconds kForever{-1};
  static constexpr ptrdiff_t kClosed = -1;
  // In place of kClosed, if the other end has written over the channel itself.
  static constexpr ptrdiff_t kDamaged = -2;

  virtual ~Channel() = default;

  // Each returns how many bytes it moved, or kClosed. It returns 0 after
  // `wait`, and perhaps sooner. `size` is not 0.
  virtual ptrdiff_t Read(char* data, size_t size,
                         std::chrono::milliseconds wait) = 0;
  virtual ptrdiff_t Write(const char* data, size_t size,
                          std::chrono::milliseconds wait) = 0;

  // From now on, what would wait returns kClosed, as does what is waiting.
  virtual void Break() = 0;
};

// The size of the memory that a child shares with its parent. It begins at a
// page, is zero at first, and neither of them can shorten it.
inline constexpr size_t kChildMemoryBytes = 260 << 10;

// A child, in a group of its own, which a terminal's Ctrl-C does not reach. It
// has this process's standard output. Thread-safe.
class Child {
 public:
  // `arguments[0]` is the program, which is looked for on PATH if it has no
  // folder. No shell reads them. Fails with NotFound if the program cannot be
  // run, and with ResourceExhausted.
  static absl::StatusOr<std::unique_ptr<Child>> Start(
      const std::vector<std::string>& arguments,
      const Environment& environment);

  // Destroy it only after Ending has returned text.
  virtual ~Child() = default;

  // The child's Parent::Open waits for the first byte that is written here.
  virtual Channel& channel() = 0;
  // One thread may read this while another writes.
  virtual Channel& side_channel() = 0;
  // A byte that is written here ends its Parent::AwaitAlarm.
  virtual Channel& alarm() = 0;
  virtual char* memory() = 0;

  // Reads its standard error, and returns how many bytes came. It returns 0
  // after `wait`, and sooner if the child ends or Wake is called. One thread at
  // a time.
  virtual size_t ReadErrors(char* data, size_t size,
                            std::chrono::milliseconds wait) = 0;
  // Ends the wait of ReadErrors, or its next one.
  virtual void Wake() = 0;

  // Asks it to end, where the system has a way.
  virtual void Terminate() = 0;
  // Ends it and its group at once.
  virtual void Kill() = 0;

  // If it has ended, how, as in "exited with code 3". The rest of its group is
  // then killed. It does not wait.
  virtual std::optional<std::string> Ending() = 0;
};

// The process that has started this one with Child::Start. Thread-safe.
class Parent {
 public:
  // Call it once, on the main thread. Fails with FailedPrecondition, and with
  // ResourceExhausted.
  static absl::StatusOr<std::unique_ptr<Parent>> Open();

  virtual ~Parent() = default;

  // A second handle on the channel that is this process's standard input.
  virtual Channel& channel() = 0;
  // One thread may read this while another writes. It is closed if the parent
  // is of a release that has none.
  virtual Channel& side_channel() = 0;
  // Null if the parent is of a release that shares none.
  virtual char* memory() = 0;

  // Returns at the parent's alarm, and perhaps sooner. If the
  // parent ends meanwhile, or breaks the alarm, this ends this process and its
  // group. One thread at a time.
  virtual void AwaitAlarm() = 0;

  // Sends the main thread wake_signal(), which ends a system call that waits,
  // and is harmless without a handler. It is 0 where the system has none.
  virtual void WakeMainThread() = 0;
  virtual int wake_signal() const = 0;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_CHILDREN_H_
