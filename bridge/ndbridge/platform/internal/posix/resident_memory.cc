#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "ndbridge/platform/internal/posix/descriptors.h"
#include "ndbridge/platform/internal/resident_memory.h"

#ifdef __APPLE__
#include <libproc.h>
#include <sys/resource.h>
#endif

namespace ndbridge::inline v1::internal {

#ifdef __APPLE__
// The footprint is the memory that the system charges to the process.
int64_t OwnResidentBytes(int64_t id) {
  rusage_info_v0 usage = {};
  if (proc_pid_rusage(static_cast<int>(id), RUSAGE_INFO_V0,
                      reinterpret_cast<rusage_info_t*>(&usage)) != 0) {
    return 0;
  }
  return static_cast<int64_t>(usage.ri_phys_footprint);
}
#else
int64_t OwnResidentBytes(int64_t id) {
  char text[128] = {};
  std::snprintf(text, sizeof text, "/proc/%d/statm", static_cast<int>(id));
  const Descriptor file(open(text, O_RDONLY | O_CLOEXEC));
  const ssize_t length = file ? read(file.get(), text, sizeof text - 1) : 0;
  if (length <= 0) return 0;
  text[length] = '\0';
  // The pages that are mapped, resident, and resident but shared or a file's.
  int64_t pages[3] = {};
  char* rest = text;
  for (int64_t& count : pages) count = std::strtoll(rest, &rest, 10);
  return (pages[1] - pages[2]) * sysconf(_SC_PAGESIZE);
}
#endif

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_POSIX
