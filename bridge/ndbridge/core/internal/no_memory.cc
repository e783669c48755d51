#include "ndbridge/core/internal/no_memory.h"

#include <new>

namespace ndbridge::inline v1::internal {

absl::Status NoMemory() {
#ifdef ABSL_HAVE_EXCEPTIONS
  try {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::bad_alloc&) {
    // A status without a message allocates nothing.
    return absl::Status(absl::StatusCode::kResourceExhausted, "");
  }
#else
  return absl::Status(absl::StatusCode::kResourceExhausted, "");
#endif
}

}  // namespace ndbridge::inline v1::internal
