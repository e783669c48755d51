// The local socket over which a shared file's descriptor goes from a lender to
// a borrower. Each end first checks that the other runs as the same user, and
// otherwise hangs up without a word. The borrower then sends the FileSecret,
// and the lender answers with a Parcel. Any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_POSIX_LENDING_SOCKET_H_
#define NDBRIDGE_PLATFORM_INTERNAL_POSIX_LENDING_SOCKET_H_

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdint>
#include <cstdio>

#include "ndbridge/platform/internal/posix/descriptors.h"
#include "ndbridge/platform/internal/shared_file.h"
#include "ndbridge/platform/internal/system.h"

namespace ndbridge::inline v1::internal {

// Linux has names that end with their socket. Elsewhere it takes a file.
inline sockaddr_un AddressOfLender(uint64_t number) {
  sockaddr_un address = {};
  address.sun_family = AF_UNIX;
  std::snprintf(address.sun_path + NDBRIDGE_LINUX, sizeof address.sun_path - 1,
                "%sndbridge-%016" PRIx64, NDBRIDGE_LINUX ? "" : "/tmp/",
                number);
  return address;
}

// No call on it waits. It is empty, with errno set, if the system refuses.
inline Descriptor NewLendingSocket() {
  Descriptor made(socket(AF_UNIX, kStreamSocket, 0));
  if (made) fcntl(made.get(), F_SETFL, O_NONBLOCK);
  return made;
}

// The other end of a socket, as it was when it called connect or listen. What
// the system does not tell keeps its default.
struct SocketPeer {
  explicit SocketPeer(int socket) {
#ifdef __APPLE__
    gid_t group = 0;
    if (uid_t found = 0; getpeereid(socket, &found, &group) == 0) user = found;
    socklen_t size = sizeof process;
    getsockopt(socket, SOL_LOCAL, LOCAL_PEERPID, &process, &size);
#else
    ucred facts = {};
    socklen_t size = sizeof facts;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &facts, &size) != 0) return;
    user = facts.uid;
    process = facts.pid;
#endif
  }

  bool IsSameUser() const { return user == geteuid(); }

  uid_t user = static_cast<uid_t>(-1);
  pid_t process = 0;
};

// A lender's answer: 0 with a descriptor, or an error number without one.
struct Parcel {
  static constexpr int kUnknownSecret = ENOENT;
  static constexpr int kFileWasClosed = EBADF;

  Parcel() {
    message.msg_iov = &piece;
    message.msg_iovlen = 1;
    message.msg_control = control;
    message.msg_controllen = sizeof control;
  }
  Parcel(const Parcel&) = delete;

  int error = 0;
  iovec piece = {&error, sizeof error};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr message = {};
};

// These have the rules and the errors of SharedFile's Lend, destructor and
// Open. `file` is borrowed until StopLending.
absl::StatusOr<uint64_t> StartLending(const FileSecret& secret,
                                      const KnownDescriptor& file,
                                      uint64_t wanted);
void StopLending(const FileSecret& secret, int file);
absl::StatusOr<Descriptor> BorrowFile(const FileSecret& secret,
                                      absl::Span<const uint64_t> lenders,
                                      Patience patience);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_POSIX_LENDING_SOCKET_H_
