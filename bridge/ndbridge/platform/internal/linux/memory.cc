#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_LINUX

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "ndbridge/platform/internal/linux/groups.h"
#include "ndbridge/platform/internal/process.h"

namespace ndbridge::inline v1::internal {
namespace {

// Cached files do not count as used, because the system can drop them.
uint64_t LeftInGroup(const std::string& folder, const char* limit_file,
                     const char* private_label, const char* shared_label) {
  const std::optional<uint64_t> limit = NumberIn((folder + limit_file).c_str());
  if (!limit.has_value()) return UINT64_MAX;
  const std::string counts = folder + "/memory.stat";
  const uint64_t used = NumberIn(counts.c_str(), private_label).value_or(0) +
                        NumberIn(counts.c_str(), shared_label).value_or(0);
  return *limit - std::min(*limit, used);
}

}  // namespace

// Linux promises more memory than it has, and later kills a process for it. So
// a request has to be compared with these figures first.
size_t AvailableMemory(const char* root) {
  const std::string machine = absl::StrCat(root, "/proc/meminfo");
  uint64_t left = UINT64_MAX;
  if (const auto kibibytes = NumberIn(machine.c_str(), "MemAvailable:")) {
    left = (*kibibytes + NumberIn(machine.c_str(), "SwapFree:").value_or(0)) *
           1024;
  }
  ForEachGroup(root, "memory", [&](const char* group) {
    left = std::min(
        {left,
         LeftInGroup(absl::StrCat(root, "/sys/fs/cgroup", group), "/memory.max",
                     "anon ", "shmem "),
         // The first version of control groups.
         LeftInGroup(absl::StrCat(root, "/sys/fs/cgroup/memory", group),
                     "/memory.limit_in_bytes", "total_rss ", "total_shmem ")});
  });
  return left;
}

void AdviseHugePages(char* data, size_t bytes) {
  if (bytes < size_t{4} << 20) return;
  const size_t offset = reinterpret_cast<uintptr_t>(data) % getpagesize();
  madvise(data - offset, bytes + offset, MADV_HUGEPAGE);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_LINUX
