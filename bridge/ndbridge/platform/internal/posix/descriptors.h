// File descriptors, for the sources of this folder. Any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_POSIX_DESCRIPTORS_H_
#define NDBRIDGE_PLATFORM_INTERNAL_POSIX_DESCRIPTORS_H_

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <string>
#include <system_error>
#include <utility>

#include "ndbridge/platform/internal/system.h"

namespace ndbridge::inline v1::internal {

// Where the system has the flag, no other thread's child can inherit a socket
// in the moment before a Descriptor marks it.
#if NDBRIDGE_LINUX
inline constexpr int kStreamSocket = SOCK_STREAM | SOCK_CLOEXEC;
#else
inline constexpr int kStreamSocket = SOCK_STREAM;
#endif

// Owns a descriptor, or -1. Programs that this process runs do not inherit it.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {
    if (number > STDERR_FILENO) {
      fcntl(number, F_SETFD, FD_CLOEXEC);
    } else if (number >= 0) {
      // The process has closed a standard stream, and may still write to it.
      number_ = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
      close(number);
    }
  }
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

// A descriptor that is kept for long, and closed only by Close. A daemon closes
// all that it has, and the number then goes to another file, so this remembers
// which file it was.
struct KnownDescriptor {
  using Identity = std::array<uint64_t, 2>;

  static KnownDescriptor Of(int number) {
    struct stat facts = {};
    if (fstat(number, &facts) != 0) return {};
    return {number, {static_cast<uint64_t>(facts.st_dev), facts.st_ino}};
  }

  bool IsOpen() const {
    const KnownDescriptor now = Of(number);
    return now.number >= 0 && now.identity == identity;
  }

  void Close() {
    if (IsOpen()) close(number);
    number = -1;
  }

  int number = -1;
  Identity identity = {};
};

inline std::string ErrorText(int number = errno) {
  return std::generic_category().message(number);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_POSIX_DESCRIPTORS_H_
