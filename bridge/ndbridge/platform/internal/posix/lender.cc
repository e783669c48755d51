#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <random>
#include <utility>

#include "ndbridge/platform/internal/background.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/platform/internal/posix/lending_socket.h"

namespace ndbridge::inline v1::internal {
namespace {

// Its task on the pool waits only in poll, for all borrowers at once.
class Lender {
 public:
  absl::StatusOr<uint64_t> Add(const FileSecret& secret,
                               const KnownDescriptor& file, uint64_t wanted);
  void Remove(const FileSecret& secret, int file);

  // For a forked child, which lacks the thread and must not take the lock.
  void CloseSockets();

 private:
  // A borrower sends its secret at once, and comes again if it is dropped. So
  // idle ones need not be allowed many descriptors.
  static constexpr size_t kMostWaiting = 16;

  absl::Status Listen(uint64_t wanted) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FollowUser() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Run();
  void Accept();
  bool Answer(int borrower);
  void Drop(size_t index);

  Mutex mutex_;
  std::map<FileSecret, KnownDescriptor> files_ ABSL_GUARDED_BY(mutex_);
  KnownDescriptor listener_;
  uint64_t number_ = 0;
  uid_t user_ ABSL_GUARDED_BY(mutex_) = 0;

  // The rest is the thread's. It closes the spare to accept a borrower when the
  // process has no other descriptor left.
  KnownDescriptor spare_;
  std::array<KnownDescriptor, kMostWaiting> waiting_;  // The oldest first.
  size_t waiting_count_ = 0;
};

// Never freed. A forked child makes another.
constinit std::atomic<Lender*> this_lender = nullptr;

Lender& ThisLender() {
  if (Lender* known = this_lender) return *known;
  auto* made = new Lender;
  Lender* other = nullptr;
  if (this_lender.compare_exchange_strong(other, made)) return *made;
  delete made;
  return *other;
}

absl::StatusOr<uint64_t> Lender::Add(const FileSecret& secret,
                                     const KnownDescriptor& file,
                                     uint64_t wanted) {
  const MutexLock lock(mutex_);
  if (listener_.number < 0) {
    if (absl::Status status = Listen(wanted); !status.ok()) return status;
  } else if (!files_.contains(secret) && !listener_.IsOpen()) {
    return absl::ResourceExhaustedError(
        "this process has closed the local socket for shared memory");
  }
  FollowUser();
  files_[secret] = file;
  return number_;
}

void Lender::Remove(const FileSecret& secret, int file) {
  const MutexLock lock(mutex_);
  // Two threads may have opened one file, of which one copy is lent.
  const auto found = files_.find(secret);
  if (found != files_.end() && found->second.number == file)
    files_.erase(found);
}

void Lender::CloseSockets() {
  listener_.Close();
  spare_.Close();
  for (KnownDescriptor& borrower : waiting_) borrower.Close();
}

absl::Status Lender::Listen(uint64_t wanted) {
  std::random_device random;
  number_ = wanted != 0 ? wanted : uint64_t{random()} << 32 | random();
  user_ = geteuid();
  const sockaddr_un address = AddressOfLender(number_);
  Descriptor listener = NewLendingSocket();
  Descriptor spare = NewLendingSocket();
  if (!listener || !spare ||
      bind(listener.get(), reinterpret_cast<const sockaddr*>(&address),
           sizeof address) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return absl::ResourceExhaustedError(
        "cannot open the local socket for shared memory: " + ErrorText());
  }
  listener_ = KnownDescriptor::Of(listener.release());
  spare_ = KnownDescriptor::Of(spare.release());
  if (!RunInBackground([](void* self) { static_cast<Lender*>(self)->Run(); },
                       this)) {
    CloseSockets();
    return absl::ResourceExhaustedError(
        "cannot start the thread for shared memory");
  }
#if !NDBRIDGE_LINUX
  chmod(address.sun_path, S_IRUSR | S_IWUSR);
  std::atexit([] {
    if (const Lender* last = this_lender)
      unlink(AddressOfLender(last->number_).sun_path);
  });
#endif
  return absl::OkStatus();
}

// Borrowers see the user that last called listen, and a server may have given
// up its privileges since.
void Lender::FollowUser() {
  const uid_t user = geteuid();
  if (std::exchange(user_, user) != user && listener_.IsOpen())
    listen(listener_.number, SOMAXCONN);
}

void Lender::Run() {
  for (;;) {
    std::array<pollfd, kMostWaiting + 1> watched = {};
    const size_t count = waiting_count_;
    for (size_t i = 0; i < count; ++i)
      watched[i] = {waiting_[i].number, POLLIN, 0};
    watched[count] = {listener_.number, POLLIN, 0};
    if (poll(watched.data(), count + 1, -1) < 0) poll(nullptr, 0, 10);
    if (!listener_.IsOpen()) return;
    for (size_t i = count; i-- > 0;) {
      if (watched[i].revents != 0 &&
          (!waiting_[i].IsOpen() || Answer(waiting_[i].number))) {
        Drop(i);
      }
    }
    if (watched[count].revents != 0) Accept();
  }
}

void Lender::Accept() {
  const auto next = [&] { return accept(listener_.number, nullptr, nullptr); };
  int accepted = next();
  if (accepted < 0 && (errno == EMFILE || errno == ENFILE)) {
    if (spare_.number < 0 && waiting_count_ > 0) Drop(0);
    spare_.Close();
    accepted = next();
  }
  if (accepted < 0) {
    poll(nullptr, 0, 10);
    return;
  }
  if (waiting_count_ == kMostWaiting) Drop(0);
  waiting_[waiting_count_++] =
      KnownDescriptor::Of(Descriptor(accepted).release());
  if (!SocketPeer(waiting_[waiting_count_ - 1].number).IsSameUser()) {
    const MutexLock lock(mutex_);
    FollowUser();
    Drop(waiting_count_ - 1);
  }
}

// Returns false if the borrower has sent nothing yet.
bool Lender::Answer(int borrower) {
  FileSecret secret;
  const ssize_t count =
      recv(borrower, secret.data(), sizeof secret, MSG_DONTWAIT);
  if (count != sizeof secret) return count >= 0 || errno != EAGAIN;
  constexpr int kFlags = MSG_NOSIGNAL | MSG_DONTWAIT;
  const MutexLock lock(mutex_);
  const auto found = files_.find(secret);
  int error = Parcel::kUnknownSecret;
  if (found != files_.end() && !found->second.IsOpen()) {
    error = Parcel::kFileWasClosed;
  } else if (found != files_.end()) {
    Parcel parcel;
    auto* header = reinterpret_cast<cmsghdr*>(parcel.control);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof(int));
    std::memcpy(CMSG_DATA(header), &found->second.number, sizeof(int));
    if (sendmsg(borrower, &parcel.message, kFlags) >= 0) return true;
    error = errno;
  }
  send(borrower, &error, sizeof error, kFlags);
  return true;
}

void Lender::Drop(size_t index) {
  KnownDescriptor& borrower = waiting_[index];
  // A fork may have copied it, and then closing it would end nothing.
  if (borrower.IsOpen()) shutdown(borrower.number, SHUT_WR);
  borrower.Close();
  std::rotate(&borrower, &borrower + 1, waiting_.data() + waiting_count_--);
  if (spare_.number < 0)
    spare_ = KnownDescriptor::Of(NewLendingSocket().release());
}

}  // namespace

absl::StatusOr<uint64_t> StartLending(const FileSecret& secret,
                                      const KnownDescriptor& file,
                                      uint64_t wanted) {
  return ThisLender().Add(secret, file, wanted);
}

void StopLending(const FileSecret& secret, int file) {
  if (Lender* lender = this_lender) lender->Remove(secret, file);
}

void SharedFile::ForgetParentsLoans() {
  if (Lender* parents = this_lender.exchange(nullptr)) parents->CloseSockets();
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_POSIX
