// BorrowFile, of lending_socket.h.

#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "ndbridge/platform/internal/posix/lending_socket.h"
#include "ndbridge/platform/internal/process.h"

namespace ndbridge::inline v1::internal {
namespace {

// One file's borrowing. Within it, Unavailable means that a lender is busy, and
// is to be asked again.
class Borrower {
 public:
  Borrower(const FileSecret& secret, Patience patience)
      : secret_(secret), patience_(patience) {}

  absl::StatusOr<Descriptor> AskUntilAnswered(
      absl::Span<const uint64_t> lenders);

 private:
  using Time = std::chrono::milliseconds;

  // How often it looks whether the lender is still there.
  static constexpr Time kLook{100};
  // How long a lender may run without answering. One that is stopped is waited
  // for, as it would be halfway through writing a message.
  static constexpr Time kLongestSilence{10'000};

  static absl::Status Busy() { return absl::UnavailableError(""); }
  static absl::Status Ended() {
    return absl::NotFoundError("its sender has ended");
  }
  static absl::Status NoDescriptor() {
    return absl::ResourceExhaustedError(
        "this process has no file descriptor left for shared memory");
  }
  static absl::StatusOr<Descriptor> Unpack(const Parcel& parcel);

  absl::StatusOr<Descriptor> Ask(uint64_t lender);
  absl::Status Wait(int line, Time longest);

  const FileSecret& secret_;
  Patience patience_;
  bool gave_up_ = false;
  uint64_t lender_mark_ = 0;  // Of the last that it has reached, or 0.
  std::chrono::nanoseconds silence_{0};
};

absl::StatusOr<Descriptor> Borrower::AskUntilAnswered(
    absl::Span<const uint64_t> lenders) {
  for (;;) {
    absl::Status failure = Ended();
    for (const uint64_t lender : lenders) {
      absl::StatusOr<Descriptor> file = Ask(lender);
      const absl::Status& status = file.status();
      if (file.ok() || gave_up_ || absl::IsResourceExhausted(status))
        return file;
      if (failure == Ended() || status == Busy()) failure = status;
    }
    if (failure != Busy()) return failure;
    if (absl::Status status = Wait(-1, Time(2)); !status.ok()) return status;
  }
}

absl::StatusOr<Descriptor> Borrower::Ask(uint64_t lender) {
  const Descriptor line = NewLendingSocket();
  if (!line) return NoDescriptor();
  const sockaddr_un address = AddressOfLender(lender);
  if (connect(line.get(), reinterpret_cast<const sockaddr*>(&address),
              sizeof address) != 0) {
    if (errno == ECONNREFUSED || errno == ENOENT) return Ended();
    if (errno == EAGAIN || errno == EINTR) return Busy();
    return absl::PermissionDeniedError("cannot reach its sender: " +
                                       ErrorText());
  }
  const SocketPeer peer(line.get());
  if (!peer.IsSameUser()) {
    return absl::PermissionDeniedError(
        absl::StrCat("its sender's socket belongs to user ", peer.user,
                     ", and this process runs as user ", geteuid(),
                     "; only processes of one user can share memory"));
  }
  lender_mark_ = ProcessMark(peer.process);
  if (send(line.get(), secret_.data(), sizeof secret_, MSG_NOSIGNAL) < 0)
    return Busy();
  for (;;) {
    if (absl::Status status = Wait(line.get(), kLook); !status.ok())
      return status;
    Parcel parcel;
    const ssize_t count = recvmsg(line.get(), &parcel.message, 0);
    if (count == sizeof parcel.error) return Unpack(parcel);
    if (count < 0 && (errno == EMFILE || errno == EMSGSIZE))
      return NoDescriptor();  // As macOS says it.
    if (count >= 0 || (errno != EAGAIN && errno != EINTR)) return Busy();
    // Its socket may live on in a child of its.
    if (ProcessIsGone(lender_mark_)) return Ended();
  }
}

absl::StatusOr<Descriptor> Borrower::Unpack(const Parcel& parcel) {
  if (parcel.error == Parcel::kUnknownSecret)
    return absl::NotFoundError("its sender no longer has it");
  if (parcel.error == Parcel::kFileWasClosed)
    return absl::NotFoundError("its sender has closed its file descriptor");
  if (parcel.error != 0) {
    return absl::ResourceExhaustedError(
        "its sender cannot pass its file descriptor: " +
        ErrorText(parcel.error));
  }
  const cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS ||
      header->cmsg_len != CMSG_LEN(sizeof(int))) {
    return NoDescriptor();
  }
  int file = -1;
  std::memcpy(&file, CMSG_DATA(header), sizeof file);
  return Descriptor(file);
}

// Returns at a signal, after `longest`, or when `line`, which may be -1, can be
// read.
absl::Status Borrower::Wait(int line, Time longest) {
  const absl::StatusOr<Time> allowed = patience_();
  gave_up_ = !allowed.ok();
  if (gave_up_) return allowed.status();
  if (silence_ >= kLongestSilence) {
    return absl::ResourceExhaustedError(
        "its sender runs but does not answer, as when it cannot open a single "
        "file descriptor");
  }
  if (allowed->count() >= 0) longest = std::min(longest, *allowed);
  pollfd watched = {line, POLLIN, 0};
  const auto start = std::chrono::steady_clock::now();
  if (poll(&watched, 1, static_cast<int>(longest.count())) <= 0 &&
      !ProcessIsStopped(lender_mark_)) {
    // This process may have been stopped too.
    silence_ += std::min<std::chrono::nanoseconds>(
        std::chrono::steady_clock::now() - start, longest);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Descriptor> BorrowFile(const FileSecret& secret,
                                      absl::Span<const uint64_t> lenders,
                                      Patience patience) {
  return Borrower(secret, patience).AskUntilAnswered(lenders);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_POSIX
