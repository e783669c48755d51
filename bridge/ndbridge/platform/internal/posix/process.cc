#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX

#include <pthread.h>
#include <unistd.h>

#include <cstdint>

#include "ndbridge/platform/internal/process.h"

namespace ndbridge::inline v1::internal {

int64_t ProcessId() { return getpid(); }

void OnFork(void (*before)(), void (*in_child)()) {
  pthread_atfork(before, nullptr, in_child);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_POSIX
