// What this binary has counted. `ndbridge.stats()` adds up every binary's.

#ifndef NDBRIDGE_CORE_INTERNAL_COUNTERS_H_
#define NDBRIDGE_CORE_INTERNAL_COUNTERS_H_

#include <atomic>
#include <cstdint>

#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1::internal {

// Other binaries read it, through the shared state.
struct Counters {
  // Live owners, in two parts: the second changes only under the GIL, so the
  // hottest crossings need no locked instruction. An owner may be added to one
  // part and taken from the other.
  std::atomic<int64_t> live;
  std::atomic<int64_t> live_under_gil;
  std::atomic<int64_t> copies;
  std::atomic<int64_t> bytes_copied;
};

NDBRIDGE_HIDDEN extern Counters counters;

inline void CountCopy(int64_t bytes) {
  counters.copies.fetch_add(1, std::memory_order_relaxed);
  counters.bytes_copied.fetch_add(bytes, std::memory_order_relaxed);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_COUNTERS_H_
