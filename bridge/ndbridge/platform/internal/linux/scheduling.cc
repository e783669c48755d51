#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_LINUX

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "ndbridge/platform/internal/posix/scheduling.h"
#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1::internal {

// The process's settings are those of its first thread, as `ps` shows them.
void ResetScheduling() {
  if (cpu_set_t cores; sched_getaffinity(getpid(), sizeof cores, &cores) == 0) {
    sched_setaffinity(0, sizeof cores, &cores);
  }
  const sched_param normal = {};
  pthread_setschedparam(pthread_self(), SCHED_OTHER, &normal);
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, getpid()));
}

bool ThreadIsLowered() {
  return (sched_getscheduler(0) == SCHED_IDLE &&
          sched_getscheduler(getpid()) != SCHED_IDLE) ||
         getpriority(PRIO_PROCESS, 0) > getpriority(PRIO_PROCESS, getpid());
}

int64_t ThreadId() { return syscall(SYS_gettid); }

bool ThreadExists(int64_t id) {
  return syscall(SYS_tgkill, getpid(), static_cast<pid_t>(id), 0) == 0;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_LINUX
