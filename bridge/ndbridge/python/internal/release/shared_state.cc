#include "ndbridge/python/internal/release/shared_state.h"

#include <atomic>

#include "ndbridge/core/internal/errors.h"

namespace ndbridge::inline v1::internal {

constinit std::atomic<SharedState*> shared_state = nullptr;

absl::Status SubInterpreterError() {
  return RuntimeError(
      "ndbridge cannot run in a sub-interpreter, because NumPy cannot; use the "
      "main interpreter");
}

Stats ReadStats() {
  Stats stats = {.pending = Releases().pending + Releases().pending_blocking};
  for (const Member* member = Shared().members.top(); member != nullptr;
       member = member->next) {
    const Counters* c = member->counters;
    stats.live += c->live + c->live_under_gil;
    stats.copies += c->copies;
    stats.bytes_copied += c->bytes_copied;
  }
  return stats;
}

}  // namespace ndbridge::inline v1::internal
