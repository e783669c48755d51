// Memory that several processes map. It has no name in any file system, so the
// system frees it when the last of them closes it or ends.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_SHARED_FILE_H_
#define NDBRIDGE_PLATFORM_INTERNAL_SHARED_FILE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/platform/internal/patience.h"

namespace ndbridge::inline v1::internal {

// A random name. Any process of the same user that knows it can open the file.
using FileSecret = std::array<uint64_t, 2>;

// Any thread may use one. Lend and the destructor must not run during a fork.
// Failures are ResourceExhausted, unless a function says otherwise.
class SharedFile {
 public:
  // Its bytes are zero. Commit each range before it is used.
  static absl::StatusOr<std::unique_ptr<SharedFile>> Create(
      const FileSecret& secret, size_t bytes);

  // Opens the file of the first process that has it, of those whose Lend
  // returned `lenders`. It waits for one that is stopped, and fails with the
  // error of `patience`. It also fails with NotFound if none has the file or it
  // is smaller than `bytes`, and with PermissionDenied if it is another user's.
  static absl::StatusOr<std::unique_ptr<SharedFile>> Open(
      const FileSecret& secret, size_t bytes,
      absl::Span<const uint64_t> lenders, Patience patience);

  SharedFile(const SharedFile&) = delete;
  ~SharedFile();

  char* data() const { return data_; }  // At the start of a page.
  size_t size() const { return size_; }
  const FileSecret& secret() const { return secret_; }

  // Lets other processes open the file while this object lives, and returns the
  // number by which they find this process. The first call in a process chooses
  // that number, which is `wanted` unless that is 0.
  absl::StatusOr<uint64_t> Lend(uint64_t wanted = 0);

  // Call this in a forked child, before anything else here.
  static void ForgetParentsLoans();

  // Makes sure that touching a range cannot fault.
  absl::Status Commit(size_t offset, size_t bytes) const;

  // Returns the whole pages of a range to the system, where it can take them.
  void Discard(size_t offset, size_t bytes) const;

 private:
  explicit SharedFile(const FileSecret& secret) : secret_(secret) {}

  FileSecret secret_;
  intptr_t handle_ = -1;
  // Of the file that `handle_` had.
  [[maybe_unused]] std::array<uint64_t, 2> identity_ = {};
  char* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_SHARED_FILE_H_
