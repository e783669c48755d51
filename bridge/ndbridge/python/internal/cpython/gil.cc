#include "ndbridge/python/internal/cpython/gil.h"

namespace ndbridge::inline v1::internal {

absl::Status WithoutGil(absl::FunctionRef<absl::Status()> work) {
  const GilReleased released;
  return work();
}

}  // namespace ndbridge::inline v1::internal
