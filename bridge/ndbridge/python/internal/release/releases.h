// Deferred release: the decref cache, for owners that need the GIL, and a
// separate queue for destructors that block.
//
// Every binary has this code, but only the provider of SharedState runs its
// own. Reach it through Releases(), which describes the functions.

#ifndef NDBRIDGE_PYTHON_INTERNAL_RELEASE_RELEASES_H_
#define NDBRIDGE_PYTHON_INTERNAL_RELEASE_RELEASES_H_

#include "ndbridge/python/internal/release/shared_state.h"
#include "ndbridge/python/internal/release/threads.h"

namespace ndbridge::inline v1::internal {

// What this binary would provide.
SharedState& OwnState();

// Its threads: the reaper, and those for destructors that block.
ReleaseThreads& Reaper();
ReleaseThreads& BlockingThreads();

// Readies this binary's release threads, and registers their exit and fork
// hooks. Needs the GIL. Fails with Python's errors.
absl::Status InstallReleaseHooks();

// Python has begun to exit. Waits for the destructors that block, and makes
// each later one that is dropped under the GIL wait too, so that they do not
// race with Python's end. All these waits share one time limit.
void AwaitBlockingAtExit();

// Python has ended. From now on such destructors run where they are dropped.
void EndBlockingThreads();

// For a forked child: forgets the parent's releases and threads.
void ResetReleasesInChild();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_RELEASE_RELEASES_H_
