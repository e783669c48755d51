// What other systems get in place of linux/. Most of that folder only tunes, or
// works around Linux's own ways.

#include "ndbridge/platform/internal/system.h"

#if !NDBRIDGE_LINUX

#include <cstddef>
#include <cstdint>
#include <thread>

#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/shared_file.h"
#include "ndbridge/platform/internal/threads.h"

#if NDBRIDGE_POSIX
#include <unistd.h>
#endif
#ifdef __APPLE__
#include <pthread/qos.h>
#endif

namespace ndbridge::inline v1::internal {

#if NDBRIDGE_POSIX
int AllowedCores() {
  const unsigned cores = std::thread::hardware_concurrency();
  return cores != 0 ? static_cast<int>(cores) : kNoCoreLimit;
}

size_t AvailableMemory(const char* /*root*/) {
  return static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
}

void ResetScheduling() {
#ifdef __APPLE__
  pthread_set_qos_class_self_np(QOS_CLASS_DEFAULT, 0);
#endif
}
#endif

int CurrentCore() { return -1; }
void LeaveCore(int /*core*/) {}
int CoreQuota(const char* /*root*/) noexcept { return kNoCoreLimit; }

void AdviseHugePages(char* /*data*/, size_t /*bytes*/) {}

// On macOS it is ordinary memory, which no file system's size limits. On
// Windows, Create has committed all of it, and no part can be given back.
absl::Status SharedFile::Commit(size_t /*offset*/, size_t /*bytes*/) const {
  return absl::OkStatus();
}
void SharedFile::Discard(size_t /*offset*/, size_t /*bytes*/) const {}

bool ThreadIsLowered() { return false; }
int64_t ThreadId() { return 0; }
bool ThreadExists(int64_t /*id*/) { return false; }

}  // namespace ndbridge::inline v1::internal

#endif  // !NDBRIDGE_LINUX
