#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "ndbridge/platform/internal/posix/child_links.h"

#ifdef __APPLE__
#include <sys/event.h>
#elif NDBRIDGE_LINUX
#include <sys/syscall.h>
#endif

namespace ndbridge::inline v1::internal {
namespace {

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

ptrdiff_t BytesMoved(ssize_t count) {
  if (count > 0) return count;
  return count < 0 && (errno == EINTR || errno == EAGAIN) ? 0
                                                          : Channel::kClosed;
}

int PollTime(std::chrono::milliseconds wait) {
  return static_cast<int>(std::min<int64_t>(wait.count(), INT_MAX));
}

}  // namespace

int AwaitEvents(int descriptor, short events, std::chrono::milliseconds wait) {
  pollfd watched = {descriptor, events, 0};
  poll(&watched, 1, PollTime(wait));
  return watched.revents;
}

std::array<bool, 3> AwaitInput(std::array<int, 3> descriptors,
                               std::chrono::milliseconds wait) {
  pollfd watched[3];
  for (int i = 0; i < 3; ++i) watched[i] = {descriptors[i], POLLIN, 0};
  poll(watched, 3, PollTime(wait));
  return {watched[0].revents != 0, watched[1].revents != 0,
          watched[2].revents != 0};
}

Descriptor NewEndNotice([[maybe_unused]] pid_t id) {
#ifdef __APPLE__
  Descriptor queue(kqueue());
  struct kevent end = {};
  EV_SET(&end, id, EVFILT_PROC, EV_ADD, NOTE_EXIT, 0, nullptr);
  if (kevent(queue.get(), &end, 1, nullptr, 0, nullptr) != 0) return {};
  return queue;
#elif defined(SYS_pidfd_open)
  return Descriptor(static_cast<int>(syscall(SYS_pidfd_open, id, 0)));
#else
  return {};
#endif
}

ptrdiff_t PosixChannel::Read(char* data, size_t size,
                             std::chrono::milliseconds wait) {
  if (first_byte_.has_value()) {
    *data = *first_byte_;
    first_byte_.reset();
    return 1;
  }
  if (!end_) return kClosed;
  if ((wait != kForever || kMarkNonBlocking) &&
      AwaitEvents(end_.get(), POLLIN, wait) == 0)
    return 0;
  return BytesMoved(read(end_.get(), data, size));
}

ptrdiff_t PosixChannel::Write(const char* data, size_t size,
                              std::chrono::milliseconds wait) {
  if (enclosures_.has_value()) return SendEnclosures(*data, *enclosures_);
  const ptrdiff_t sent =
      BytesMoved(send(end_.get(), data, size, MSG_NOSIGNAL | MSG_DONTWAIT));
  if (sent == 0) AwaitEvents(end_.get(), POLLOUT, wait);
  return sent;
}

void PosixChannel::Break() { shutdown(end_.get(), SHUT_RDWR); }

ptrdiff_t PosixChannel::SendEnclosures(char byte,
                                       const Enclosures& enclosures) {
  FirstByte first(byte);
  std::ranges::transform(enclosures, first.numbers, &Descriptor::get);
  auto* const head = reinterpret_cast<cmsghdr*>(first.control);
  head->cmsg_level = SOL_SOCKET;
  head->cmsg_type = SCM_RIGHTS;
  head->cmsg_len = CMSG_LEN(sizeof first.numbers);
  std::memcpy(CMSG_DATA(head), first.numbers, sizeof first.numbers);
  const ptrdiff_t sent =
      BytesMoved(sendmsg(end_.get(), &first.message, MSG_NOSIGNAL));
  if (sent != 0) enclosures_.reset();
  return sent;
}

Enclosures PosixChannel::ReceiveEnclosures() {
  FirstByte first;
  ptrdiff_t count = 0;
  while (count == 0) {
    AwaitEvents(end_.get(), POLLIN, kForever);
    count = BytesMoved(recvmsg(end_.get(), &first.message, 0));
  }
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

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_POSIX
