// What connects a child and its parent, for the sources of this folder.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_POSIX_CHILD_LINKS_H_
#define NDBRIDGE_PLATFORM_INTERNAL_POSIX_CHILD_LINKS_H_

#include <sys/mman.h>
#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "ndbridge/platform/internal/children.h"
#include "ndbridge/platform/internal/posix/descriptors.h"

namespace ndbridge::inline v1::internal {

// macOS lets `send` wait in spite of MSG_DONTWAIT, so there the socket itself
// must be marked.
inline constexpr bool kMarkNonBlocking = !NDBRIDGE_LINUX;

// These two wait for at most `wait`, on any thread. The first returns those of
// `events` that have come, and any error. The second tells of each descriptor
// whether a read would return at once, and skips one that is -1.
int AwaitEvents(int descriptor, short events, std::chrono::milliseconds wait);
std::array<bool, 3> AwaitInput(std::array<int, 3> descriptors,
                               std::chrono::milliseconds wait);

// It has input once that process has ended. It is empty if the system has no
// such thing, and the caller must then look every kEndPoll. Any thread.
Descriptor NewEndNotice(pid_t id);
inline constexpr std::chrono::milliseconds kEndPoll{100};

// Owns a mapping of kChildMemoryBytes.
struct Unmapper {
  void operator()(char* data) const { munmap(data, kChildMemoryBytes); }
};
using Mapping = std::unique_ptr<char, Unmapper>;

struct ChildMemory {
  Descriptor file;
  Mapping mapping;
};

// Both fail with ResourceExhausted. The second gives null for a file that is
// missing or too small. Any thread.
absl::StatusOr<ChildMemory> NewChildMemory();
absl::StatusOr<Mapping> MapChildMemory(const Descriptor& file);

// What a child gets besides its standard streams. They travel with the first
// byte of its channel, because a launcher may close every other descriptor.
enum Enclosure : uint8_t {
  kSideEnclosure,
  kAlarmEnclosure,
  kMemoryEnclosure,
  kEnclosureCount
};
using Enclosures = std::array<Descriptor, kEnclosureCount>;

// A socket, or the end of a pipe that is read. Without either it is closed.
class PosixChannel final : public Channel {
 public:
  explicit PosixChannel(Descriptor end) : end_(std::move(end)) {}

  int number() const { return end_.get(); }

  ptrdiff_t Read(char* data, size_t size,
                 std::chrono::milliseconds wait) override;
  ptrdiff_t Write(const char* data, size_t size,
                  std::chrono::milliseconds wait) override;
  void Break() override;

  // The first Write then sends them.
  void Enclose(Enclosures enclosures) {
    enclosures_.emplace(std::move(enclosures));
  }

  // Waits for the first byte, which Read still gives. Those that the other end
  // has not sent are empty.
  Enclosures ReceiveEnclosures();

 private:
  ptrdiff_t SendEnclosures(char byte, const Enclosures& enclosures);

  Descriptor end_;
  std::optional<Enclosures> enclosures_;  // Until they are sent.
  std::optional<char> first_byte_;        // Until it is read.
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_POSIX_CHILD_LINKS_H_
