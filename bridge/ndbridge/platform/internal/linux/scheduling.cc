// Where and how much the system lets this process's threads run.

#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_LINUX

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>

#include "ndbridge/platform/internal/linux/groups.h"
#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1::internal {
namespace {

int QuotaOfGroup(const char* root, const char* group) {
  // Zero where the file is missing, or says "max".
  const auto read = [&](const char* mount, const char* name,
                        bool second = false) {
    char path[1024];
    std::snprintf(path, sizeof path, "%s/sys/fs/cgroup%s%s/%s", root, mount,
                  group, name);
    return static_cast<int64_t>(NumberIn(path, "", second).value_or(0));
  };
  int64_t quota = read("", "cpu.max");
  int64_t period = read("", "cpu.max", /*second=*/true);
  if (quota == 0) {  // The first version of control groups.
    quota = read("/cpu", "cpu.cfs_quota_us");
    period = read("/cpu", "cpu.cfs_period_us");
  }
  if (quota <= 0 || period <= 0) return kNoCoreLimit;
  return static_cast<int>(
      std::min<int64_t>((quota - 1) / period + 1, kNoCoreLimit));
}

}  // namespace

int AllowedCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return kNoCoreLimit;
  return CPU_COUNT(&cores);
}

int CurrentCore() { return sched_getcpu(); }

void LeaveCore(int core) {
  cpu_set_t allowed;
  if (core < 0 || sched_getcpu() != core ||
      sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
    return;
  }
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) {
    sched_setaffinity(0, sizeof allowed, &allowed);
  }
}

int CoreQuota(const char* root) noexcept {
  int quota = kNoCoreLimit;
  ForEachGroup(root, "cpu", [&](const char* group) {
    quota = std::min(quota, QuotaOfGroup(root, group));
  });
  return quota;
}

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
