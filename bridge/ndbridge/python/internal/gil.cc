#include "ndbridge/python/internal/gil.h"

#include <unistd.h>

namespace ndbridge::inline v1::internal {

void ParkForever() {
  for (;;) pause();
}

absl::Status WithoutGil(absl::FunctionRef<absl::Status()> work) {
  const GilReleased released;
  return work();
}

}  // namespace ndbridge::inline v1::internal
