// Starting CPython in a given environment.

#ifndef NDBRIDGE_EMBED_INTERNAL_STARTUP_H_
#define NDBRIDGE_EMBED_INTERNAL_STARTUP_H_

#include "absl/status/status.h"
#include "ndbridge/embed/interpreter.h"

namespace ndbridge::inline v1::internal {

// On success this thread is Python's main one, and holds the GIL. On failure
// Python is not running. One caller at a time.
absl::Status StartPython(const InterpreterOptions& options);

// Readies a running Python for the host's calls, whoever has started it. Needs
// the GIL, and fails with Python's errors.
absl::Status JoinPython(const InterpreterOptions& options);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_STARTUP_H_
