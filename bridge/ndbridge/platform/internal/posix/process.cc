#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "ndbridge/platform/internal/posix/descriptors.h"
#include "ndbridge/platform/internal/process.h"

#ifdef __APPLE__
#include <sys/proc.h>
#include <sys/sysctl.h>
#endif

namespace ndbridge::inline v1::internal {
namespace {

// What cannot be told counts as running.
enum class ProcessState : uint8_t { kRunning, kStopped, kEnded };

#ifdef __APPLE__
ProcessState StateOfListed(pid_t id) {
  int name[] = {CTL_KERN, KERN_PROC, KERN_PROC_PID, id};
  kinfo_proc facts = {};
  size_t size = sizeof facts;
  if (sysctl(name, 4, &facts, &size, nullptr, 0) != 0)
    return ProcessState::kRunning;
  if (facts.kp_proc.p_stat == SSTOP) return ProcessState::kStopped;
  return facts.kp_proc.p_stat == SZOMB ? ProcessState::kEnded
                                       : ProcessState::kRunning;
}
#else
// It may have been mounted for another namespace of process numbers.
bool ProcHasOurNumbers() {
  char self[24] = {};
  return readlink("/proc/self", self, sizeof self - 1) > 0 &&
         std::strtol(self, nullptr, 10) == getpid();
}

ProcessState StateOfListed(pid_t id) {
  char text[512] = {};
  std::snprintf(text, sizeof text, "/proc/%d/stat", id);
  const Descriptor file(open(text, O_RDONLY | O_CLOEXEC));
  if (!file || read(file.get(), text, sizeof text - 1) <= 0)
    return ProcessState::kRunning;
  // The name ends the second field. The third is the first thread's state.
  const char* field = std::strrchr(text, ')');
  if (field == nullptr || !ProcHasOurNumbers()) return ProcessState::kRunning;
  const char state = field[2];
  if (state == 'T' || state == 't') return ProcessState::kStopped;
  // The other threads may outlive that one. The twentieth field counts them
  // all.
  for (int number = 2; number < 20 && field != nullptr; ++number)
    field = std::strchr(field + 1, ' ');
  return state == 'Z' && field != nullptr && std::strncmp(field, " 1 ", 3) == 0
             ? ProcessState::kEnded
             : ProcessState::kRunning;
}
#endif

ProcessState StateOfProcess(uint64_t mark) {
  const auto id = static_cast<pid_t>(mark & INT32_MAX);
  if (id == 0 || mark != ProcessMark(id)) return ProcessState::kRunning;
  if (kill(id, 0) != 0 && errno == ESRCH) return ProcessState::kEnded;
  return StateOfListed(id);
}

}  // namespace

int64_t ProcessId() { return getpid(); }

// The upper half tells Linux's namespaces of process numbers apart.
uint64_t ProcessMark(int64_t id) {
  struct stat space = {};
  stat("/proc/self/ns/pid", &space);
  return uint64_t{space.st_ino} << 32 | static_cast<uint32_t>(id);
}

bool ProcessIsGone(uint64_t mark) {
  return StateOfProcess(mark) == ProcessState::kEnded;
}

bool ProcessIsStopped(uint64_t mark) {
  return StateOfProcess(mark) == ProcessState::kStopped;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_POSIX
