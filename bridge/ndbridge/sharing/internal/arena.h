// One shared file, with many allocations in it, so that they take one
// descriptor:
//
//   [Head, in the place of record 0][the other records][the allocations]
//
// Only the process that made it allocates in it. Thread-compatible.

#ifndef NDBRIDGE_SHARING_INTERNAL_ARENA_H_
#define NDBRIDGE_SHARING_INTERNAL_ARENA_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/platform/internal/shared_file.h"
#include "ndbridge/sharing/internal/record.h"

namespace ndbridge::inline v1::internal {

// Where an allocation is in its arena. A process goes by its own copy of this.
struct ArenaPlace {
  uint32_t record;
  uint32_t generation;
  size_t offset;
  size_t bytes;
};

class Arena {
 public:
  static constexpr uint32_t kRecords = 1 << 14;
  static constexpr size_t kTableBytes = kRecords * sizeof(AllocationRecord);
  // Every allocation's offset and size is a multiple of this.
  static constexpr size_t kGrain = 64;

  // With `room` bytes for allocations, each of at least `smallest` bytes. These
  // fail as SharedFile does.
  static absl::StatusOr<std::unique_ptr<Arena>> Create(size_t room,
                                                       size_t smallest);
  static absl::StatusOr<std::unique_ptr<Arena>> Open(
      const FileSecret& secret, size_t bytes,
      absl::Span<const uint64_t> lenders, Patience patience);

  explicit Arena(std::unique_ptr<SharedFile> file) : file_(std::move(file)) {}

  SharedFile& file() const { return *file_; }
  AllocationRecord& record(uint32_t index) const {
    return reinterpret_cast<AllocationRecord*>(file_->data())[index];
  }

  bool own() const { return own_; }
  // For a forked child.
  void Disown() { own_ = false; }
  // Of the allocations that this process has allocated, and not freed.
  size_t allocated_bytes() const { return allocated_bytes_; }

  // An allocation with this process as its holder, or nothing if there is no
  // room. Its pages are not committed yet.
  std::optional<ArenaPlace> Allocate(size_t bytes);

  // Joins the holders of an allocation. Nothing if it is gone, or makes no
  // sense.
  std::optional<ArenaPlace> Join(uint32_t index, uint32_t generation) const;

  // If nobody holds the allocation, takes it back and returns true. In another
  // process's arena, it only gives the pages to the system.
  bool Reclaim(const ArenaPlace& place);

  // Gives the free pages to the system. Until then they are quick to use again.
  // In another process's arena, it does so once that process has ended. Returns
  // whether it is still waiting for that.
  bool Trim(LiveProcesses& live);

 private:
  struct Head {
    std::atomic<uint64_t> creator;  // Its mark.
    std::atomic<uint32_t> records_begun;
  };

  Head& head() const { return *reinterpret_cast<Head*>(file_->data()); }
  void DiscardAllButHeld(LiveProcesses& live) const;
  void AddFree(size_t offset, size_t bytes);
  void RemoveFree(std::map<size_t, size_t>::iterator range);

  std::unique_ptr<SharedFile> file_;
  bool own_ = false;
  bool trimmed_ = true;
  size_t smallest_ = 0;
  size_t allocated_bytes_ = 0;
  std::map<size_t, size_t> free_by_offset_;           // To the size.
  std::set<std::pair<size_t, size_t>> free_by_size_;  // With the offset.
  std::vector<uint32_t> free_records_;
  uint32_t records_begun_ = 1;
  bool orphaned_ = false;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_SHARING_INTERNAL_ARENA_H_
