#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ndbridge/platform/internal/posix/child_links.h"
#include "ndbridge/platform/internal/posix/descriptors.h"
#include "ndbridge/platform/internal/posix/lending_socket.h"
#include "ndbridge/platform/internal/shared_file.h"

namespace ndbridge::inline v1::internal {
namespace {

absl::Status Refused(const char* call, int error = errno) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the system refused ", call, ": ", ErrorText(error)));
}

#if NDBRIDGE_LINUX
// Unlike a file in /dev/shm, this is not held to a container's 64 MiB.
int NewFile(const FileSecret& /*secret*/) {
  return memfd_create("ndbridge", MFD_CLOEXEC | MFD_ALLOW_SEALING);
}
// If any process could shorten the file, the others would get SIGBUS.
void FixSize(int file) { fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK); }

absl::Status CommitFile(int file, size_t offset, size_t bytes) {
  // An older Linux undoes the whole call at a signal, and a profiler's timer
  // would never let a large one finish.
  constexpr size_t kStep = size_t{2} << 20;
  for (size_t done = 0; done < bytes; done += kStep) {
    while (fallocate(file, 0, static_cast<off_t>(offset + done),
                     static_cast<off_t>(std::min(kStep, bytes - done))) != 0) {
      if (errno != EINTR) return Refused("fallocate");
    }
  }
  return absl::OkStatus();
}
#else
int NewFile(const FileSecret& secret) {
  const std::string name = absl::StrCat("/ndbridge-", absl::Hex(secret[0]));
  const int file = shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  if (file >= 0) shm_unlink(name.c_str());
  return file;
}
void FixSize(int /*file*/) {}  // macOS lets the size be set only once.
#endif

absl::StatusOr<Descriptor> NewFileOfSize(const FileSecret& secret,
                                         size_t bytes) {
  // Past this limit, ftruncate ends the process with a signal.
  if (rlimit limit = {};
      getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    return Refused("a file of that size", EFBIG);
  }
  Descriptor file(NewFile(secret));
  if (!file) return Refused("a descriptor");
  if (ftruncate(file.get(), static_cast<off_t>(bytes)) != 0)
    return Refused("ftruncate");
  FixSize(file.get());
  return file;
}

bool HasSize(int file, size_t bytes) {
  struct stat facts = {};
  return fstat(file, &facts) == 0 &&
         std::cmp_greater_equal(facts.st_size, bytes);
}

absl::StatusOr<char*> MapFile(int file, size_t bytes) {
  void* data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (data == MAP_FAILED) return Refused("mmap");
#if NDBRIDGE_LINUX
  // A core dump would fill in every page that is not in use.
  madvise(data, bytes, MADV_DONTDUMP);
#endif
  return static_cast<char*>(data);
}

}  // namespace

absl::StatusOr<ChildMemory> NewChildMemory() {
  FileSecret name = {};  // Only outside Linux has the file one, for a moment.
  if (!NDBRIDGE_LINUX) name[0] = std::random_device()();
  absl::StatusOr<Descriptor> file = NewFileOfSize(name, kChildMemoryBytes);
  if (!file.ok()) return file.status();
#if NDBRIDGE_LINUX
  if (absl::Status status = CommitFile(file->get(), 0, kChildMemoryBytes);
      !status.ok()) {
    return status;
  }
#endif
  const absl::StatusOr<char*> data = MapFile(file->get(), kChildMemoryBytes);
  if (!data.ok()) return data.status();
  return ChildMemory{*std::move(file), Mapping(*data)};
}

absl::StatusOr<Mapping> MapChildMemory(const Descriptor& file) {
  if (!HasSize(file.get(), kChildMemoryBytes)) return Mapping();
  const absl::StatusOr<char*> data = MapFile(file.get(), kChildMemoryBytes);
  if (!data.ok()) return data.status();
  return Mapping(*data);
}

absl::StatusOr<std::unique_ptr<SharedFile>> SharedFile::Create(
    const FileSecret& secret, size_t bytes) {
  std::unique_ptr<SharedFile> made(new SharedFile(secret));
  absl::StatusOr<Descriptor> file = NewFileOfSize(secret, bytes);
  if (!file.ok()) return file.status();
  const absl::StatusOr<char*> data = MapFile(file->get(), bytes);
  if (!data.ok()) return data.status();
  made->data_ = *data;
  made->size_ = bytes;
  made->identity_ = KnownDescriptor::Of(file->get()).identity;
  made->handle_ = file->release();
  return made;
}

absl::StatusOr<std::unique_ptr<SharedFile>> SharedFile::Open(
    const FileSecret& secret, size_t bytes, absl::Span<const uint64_t> lenders,
    Patience patience) {
  std::unique_ptr<SharedFile> made(new SharedFile(secret));
  absl::StatusOr<Descriptor> file = BorrowFile(secret, lenders, patience);
  if (!file.ok()) return file.status();
  if (!HasSize(file->get(), bytes))
    return absl::NotFoundError("it is smaller than its sender said");
  const absl::StatusOr<char*> data = MapFile(file->get(), bytes);
  if (!data.ok()) return data.status();
  made->data_ = *data;
  made->size_ = bytes;
  made->identity_ = KnownDescriptor::Of(file->get()).identity;
  made->handle_ = file->release();
  return made;
}

SharedFile::~SharedFile() {
  if (data_ == nullptr) return;
  StopLending(secret_, static_cast<int>(handle_));
  munmap(data_, size_);
  KnownDescriptor{static_cast<int>(handle_), identity_}.Close();
}

absl::StatusOr<uint64_t> SharedFile::Lend(uint64_t wanted) {
  const KnownDescriptor file = {static_cast<int>(handle_), identity_};
  if (!file.IsOpen()) {
    return absl::ResourceExhaustedError(
        "this process has closed the descriptor of the shared memory");
  }
  return StartLending(secret_, file, wanted);
}

#if NDBRIDGE_LINUX
absl::Status SharedFile::Commit(size_t offset, size_t bytes) const {
  return CommitFile(static_cast<int>(handle_), offset, bytes);
}

void SharedFile::Discard(size_t offset, size_t bytes) const {
  const size_t page = getpagesize();
  const size_t begin = (offset + page - 1) / page * page;
  const size_t end = (offset + bytes) / page * page;
  if (begin >= end) return;
  madvise(data_ + begin, end - begin, MADV_REMOVE);
}
#endif

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_POSIX
