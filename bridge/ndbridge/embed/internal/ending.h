// The steps of ending a Python that a host has started. ending.py has their
// Python part. All need the GIL. Those without a status report a failure as
// Python's own end does, by printing it, and go on.

#ifndef NDBRIDGE_EMBED_INTERNAL_ENDING_H_
#define NDBRIDGE_EMBED_INTERNAL_ENDING_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"

namespace ndbridge::inline v1::internal {

// What `threading.get_native_id` returns on this thread. Needs no GIL.
uint64_t NativeThreadId();

// For Python's main thread, before any script runs. `starter` is the native id
// of the thread that called Start. Fails with Python's errors.
absl::Status PrepareEnding(uint64_t starter);

// For the main thread, first. Returns the names of the scripts' threads that
// the end will wait for.
std::string BeginEnding();

// For the main thread, next. Returns whether scripts have objects that may work
// only on the thread with that native id, which should therefore end Python. If
// so, it has waited for the scripts' threads.
bool LeaveEndingTo(uint64_t thread);

// Ends Python. Returns whether its output was flushed.
bool FinishEnding();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_ENDING_H_
