#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_LINUX

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

#include "ndbridge/platform/internal/pages.h"

namespace ndbridge::inline v1::internal {

void AdviseHugePages(char* data, size_t bytes) {
  if (bytes < size_t{4} << 20) return;
  const size_t offset = reinterpret_cast<uintptr_t>(data) % getpagesize();
  madvise(data - offset, bytes + offset, MADV_HUGEPAGE);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_LINUX
