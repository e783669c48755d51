#include "ndbridge/sharing/internal/arena.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <utility>

#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/platform/internal/process.h"

namespace ndbridge::inline v1::internal {

absl::StatusOr<std::unique_ptr<Arena>> Arena::Create(size_t room,
                                                     size_t smallest) {
  std::random_device random;
  FileSecret secret;
  for (uint64_t& half : secret) half = uint64_t{random()} << 32 | random();
  NDBRIDGE_ASSIGN_OR_RETURN(auto file,
                            SharedFile::Create(secret, kTableBytes + room));
  NDBRIDGE_RETURN_IF_ERROR(file->Commit(0, sizeof(Head)));
  auto arena = std::make_unique<Arena>(std::move(file));
  arena->head().creator = ProcessMark();
  arena->own_ = true;
  arena->smallest_ = smallest;
  arena->AddFree(kTableBytes, room);
  return arena;
}

absl::StatusOr<std::unique_ptr<Arena>> Arena::Open(
    const FileSecret& secret, size_t bytes, absl::Span<const uint64_t> lenders,
    Patience patience) {
  if (bytes < kTableBytes) return absl::NotFoundError("its size is wrong");
  NDBRIDGE_ASSIGN_OR_RETURN(auto file,
                            SharedFile::Open(secret, bytes, lenders, patience));
  return std::make_unique<Arena>(std::move(file));
}

std::optional<ArenaPlace> Arena::Allocate(size_t bytes) {
  const auto best = free_by_size_.lower_bound({bytes, 0});
  if (!own_ || bytes < smallest_ || best == free_by_size_.end())
    return std::nullopt;
  if (free_records_.empty()) {
    if (records_begun_ == kRecords ||
        !file_
             ->Commit(records_begun_ * sizeof(AllocationRecord),
                      sizeof(AllocationRecord))
             .ok()) {
      return std::nullopt;
    }
    free_records_.push_back(records_begun_++);
    head().records_begun = records_begun_;
  }
  const auto [size, offset] = *best;
  RemoveFree(free_by_offset_.find(offset));
  if (size > bytes) AddFree(offset + bytes, size - bytes);
  const uint32_t index = free_records_.back();
  free_records_.pop_back();
  allocated_bytes_ += bytes;
  return ArenaPlace{index, record(index).Begin(offset, bytes), offset, bytes};
}

std::optional<ArenaPlace> Arena::Join(uint32_t index,
                                      uint32_t generation) const {
  if (index == 0 || index >= kRecords || !record(index).Join(generation))
    return std::nullopt;
  const ArenaPlace place = {index, generation, record(index).offset(),
                            record(index).bytes()};
  if (place.offset >= kTableBytes && place.offset < file_->size() &&
      place.bytes <= file_->size() - place.offset) {
    return place;
  }
  record(index).Leave(AllocationRecord::kNoSlot);
  return std::nullopt;
}

bool Arena::Reclaim(const ArenaPlace& place) {
  if (!record(place.record).Seize(place.generation)) return false;
  if (!own_) {
    file_->Discard(place.offset, place.bytes);
    record(place.record).Unseize(place.generation);
    return true;
  }
  size_t begin = place.offset;
  size_t end = place.offset + place.bytes;
  const auto after = free_by_offset_.lower_bound(end);
  if (after != free_by_offset_.begin()) {
    if (const auto before = std::prev(after);
        before->first + before->second == begin) {
      begin = before->first;
      RemoveFree(before);
    }
  }
  if (after != free_by_offset_.end() && after->first == end) {
    end += after->second;
    RemoveFree(after);
  }
  allocated_bytes_ -= place.bytes;
  trimmed_ = false;
  AddFree(begin, end - begin);
  free_records_.push_back(place.record);
  return true;
}

// Nobody allocates in it any more, and an allocation without a holder never
// gets one.
void Arena::DiscardAllButHeld(LiveProcesses& live) const {
  std::map<uint64_t, uint64_t> held = {{file_->size(), 0}};
  const uint32_t count = std::min<uint32_t>(head().records_begun, kRecords);
  for (uint32_t index = 1; index < count; ++index) {
    AllocationRecord& each = record(index);
    each.DropDeadHolders(live);
    if (each.IsHeld()) held.emplace(each.offset(), each.bytes());
  }
  uint64_t unheld = kTableBytes;
  for (const auto& [offset, bytes] : held) {
    if (unheld < offset && offset <= file_->size())
      file_->Discard(unheld, offset - unheld);
    unheld = std::max(unheld, offset + bytes);
  }
}

bool Arena::Trim(LiveProcesses& live) {
  if (own_) {
    if (std::exchange(trimmed_, true)) return false;
    for (const auto& [offset, bytes] : free_by_offset_)
      file_->Discard(offset, bytes);
  } else if (!orphaned_) {
    if (!live.IsGone(head().creator)) return true;
    DiscardAllButHeld(live);
    orphaned_ = true;
  }
  return false;
}

// If memory runs out between the two, the range is wasted but never misused.
void Arena::AddFree(size_t offset, size_t bytes) {
  free_by_offset_.emplace(offset, bytes);
  free_by_size_.emplace(bytes, offset);
}

void Arena::RemoveFree(std::map<size_t, size_t>::iterator range) {
  free_by_size_.erase({range->second, range->first});
  free_by_offset_.erase(range);
}

}  // namespace ndbridge::inline v1::internal
