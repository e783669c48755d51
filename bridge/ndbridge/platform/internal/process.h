// This process. Any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_PROCESS_H_
#define NDBRIDGE_PLATFORM_INTERNAL_PROCESS_H_

#include <cstdint>

namespace ndbridge::inline v1::internal {

// The system's number for it. Never 0.
int64_t ProcessId();

// Registers functions to run before each fork, and after it in the child.
// Either may be null.
void OnFork(void (*before)(), void (*in_child)());

// Whether SIGINT would end it: the signal is neither handled nor ignored.
bool InterruptHasDefaultAction();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_PROCESS_H_
