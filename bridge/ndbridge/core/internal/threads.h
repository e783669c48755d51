#ifndef NDBRIDGE_CORE_INTERNAL_THREADS_H_
#define NDBRIDGE_CORE_INTERNAL_THREADS_H_

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <initializer_list>

namespace ndbridge::inline v1::internal {

// Starts a detached thread that takes none of the host's signals. `name` has
// at most 15 characters. Returns false if the system refuses.
inline bool StartThread(const char* name, void* (*main)(void*),
                        void* argument) {
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  // Faults must still reach the host's crash handler.
  for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL})
    sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  pthread_t thread;
  const bool started = pthread_create(&thread, nullptr, main, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (started) {
    pthread_setname_np(thread, name);
    pthread_detach(thread);
  }
  return started;
}

// The kernel's number for the calling thread.
inline pid_t ThreadId() { return static_cast<pid_t>(syscall(SYS_gettid)); }

// Until the kernel forgets a thread, which is after its function returns,
// Python warns of it at a fork.
inline bool ThreadExists(pid_t id) {
  return syscall(SYS_tgkill, getpid(), id, 0) == 0;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_THREADS_H_
