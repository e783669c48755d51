#include "ndbridge/platform/internal/process.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>

namespace ndbridge::inline v1::internal {

int64_t ProcessId() { return getpid(); }

void OnFork(void (*before)(), void (*in_child)()) {
  pthread_atfork(before, nullptr, in_child);
}

bool InterruptHasDefaultAction() {
  struct sigaction action = {};
  sigaction(SIGINT, nullptr, &action);
  return action.sa_handler == SIG_DFL;
}

}  // namespace ndbridge::inline v1::internal
