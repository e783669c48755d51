#include "ndbridge/platform/internal/threads.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <csignal>
#include <cstdint>
#include <memory>
#include <new>

namespace ndbridge::inline v1::internal {
namespace {

constexpr int kSignals = 64;

// Bit n stands for signal n + 1.
constinit std::atomic<uint64_t> reserved_signals = ~uint64_t{0};

// Returns the mask that the thread had.
sigset_t BlockSignals(uint64_t signals) {
  sigset_t blocked;
  sigemptyset(&blocked);
  for (int bit = 0; bit < kSignals; ++bit) {
    if ((signals >> bit & 1) != 0) sigaddset(&blocked, bit + 1);
  }
  // Faults must still reach the host's crash handler.
  for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) {
    sigdelset(&blocked, fault);
  }
  sigset_t previous;
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  return previous;
}

// The process's settings are those of its first thread, as `ps` shows them.
void ResetThisThread() {
  if (cpu_set_t cores; sched_getaffinity(getpid(), sizeof cores, &cores) == 0) {
    sched_setaffinity(0, sizeof cores, &cores);
  }
  const sched_param normal = {};
  pthread_setschedparam(pthread_self(), SCHED_OTHER, &normal);
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, getpid()));
  std::fesetenv(FE_DFL_ENV);
}

struct ThreadStart {
  void (*main)(void*);
  void* argument;
};

void* RunThread(void* pointer) {
  const ThreadStart start =
      *std::unique_ptr<ThreadStart>(static_cast<ThreadStart*>(pointer));
  ResetThisThread();
  start.main(start.argument);
  return nullptr;
}

}  // namespace

bool StartThread(const char* name, void (*main)(void*), void* argument) {
  auto* start = new (std::nothrow) ThreadStart{main, argument};
  if (start == nullptr) return false;
  NoteReservedSignals();
  const sigset_t previous = BlockSignals(~uint64_t{0});
  pthread_t thread;
  const bool started = pthread_create(&thread, nullptr, RunThread, start) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (!started) {
    delete start;
    return false;
  }
  pthread_setname_np(thread, name);
  pthread_detach(thread);
  return true;
}

bool ThreadIsLowered() {
  return (sched_getscheduler(0) == SCHED_IDLE &&
          sched_getscheduler(getpid()) != SCHED_IDLE) ||
         getpriority(PRIO_PROCESS, 0) > getpriority(PRIO_PROCESS, getpid());
}

void NoteReservedSignals() {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  uint64_t blocked = 0;
  for (int bit = 0; bit < kSignals; ++bit) {
    if (sigismember(&mask, bit + 1) == 1) blocked |= uint64_t{1} << bit;
  }
  reserved_signals &= blocked;
}

SignalsUnblocked::SignalsUnblocked() { BlockSignals(reserved_signals); }
SignalsUnblocked::~SignalsUnblocked() { BlockSignals(~uint64_t{0}); }

int64_t ThreadId() { return syscall(SYS_gettid); }

bool ThreadExists(int64_t id) {
  return syscall(SYS_tgkill, getpid(), static_cast<pid_t>(id), 0) == 0;
}

void ParkForever() {
  for (;;) pause();
}

}  // namespace ndbridge::inline v1::internal
