// What deferred release does when Python forks or exits.

#ifndef NDBRIDGE_PYTHON_INTERNAL_RELEASE_HOOKS_H_
#define NDBRIDGE_PYTHON_INTERNAL_RELEASE_HOOKS_H_

#include "absl/status/status.h"

namespace ndbridge::inline v1::internal {

// Readies this binary's release threads, and registers their exit and fork
// hooks. Needs the GIL. Fails with Python's errors.
absl::Status InstallReleaseHooks();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_RELEASE_HOOKS_H_
