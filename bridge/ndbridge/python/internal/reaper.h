// The thread that drains this binary's decref cache, and its life across
// fork and exit.

#ifndef NDBRIDGE_PYTHON_INTERNAL_REAPER_H_
#define NDBRIDGE_PYTHON_INTERNAL_REAPER_H_

#include "absl/status/status.h"

namespace ndbridge::inline v1::internal {

// Registers the exit and fork hooks. Needs the GIL.
absl::Status InstallReaperHooks();

// Call after a push, on any thread. Starts or wakes the reaper if it must; as
// a rule it is one load.
void RouseReaper();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_REAPER_H_
