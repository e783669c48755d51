#include "ndbridge/worker/internal/late_writes.h"

#include <chrono>
#include <thread>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/limits.h"

namespace ndbridge::inline v1::internal {

LateWrites::LateWrites(absl::Span<const WireWriter::Lent> lent,
                       CallOptions::Clock::time_point until)
    : lent_(lent), until_(until) {
  const MutexLock lock(mutex_);
  next_ = first_.exchange(this);  // NOLINT: it needs the lock.
}

LateWrites::~LateWrites() {
  const MutexLock lock(mutex_);
  if (first_ == this) first_ = next_;
  for (LateWrites* each = first_; each != nullptr; each = each->next_) {
    if (each->next_ == this) each->next_ = next_;
  }
}

bool LateWrites::AnyOverlaps(absl::Span<const WireWriter::Lent> lent) {
  const MutexLock lock(mutex_);
  for (const LateWrites* each = first_; each != nullptr; each = each->next_) {
    if (CallOptions::Clock::now() >= each->until_) continue;
    for (const WireWriter::Lent& late : each->lent_) {
      for (const WireWriter::Lent& wanted : lent) {
        if (late.writable && late.extent.begin < wanted.extent.end &&
            wanted.extent.begin < late.extent.end) {
          return true;
        }
      }
    }
  }
  return false;
}

absl::Status LateWrites::Await(absl::Span<const WireWriter::Lent> lent,
                               const CallOptions& limits) {
  while (!lent.empty() && first_ != nullptr && AnyOverlaps(lent)) {
    if (const absl::Status limit = CheckLimits(limits); !limit.ok()) {
      return WithContext(
          limit, "a late call may still write to one of the shared tensors");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return absl::OkStatus();
}

}  // namespace ndbridge::inline v1::internal
