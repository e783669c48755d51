// Starting CPython in a given environment.

#ifndef NDBRIDGE_EMBED_INTERNAL_STARTUP_H_
#define NDBRIDGE_EMBED_INTERNAL_STARTUP_H_

#include <string>

#include "absl/status/status.h"
#include "ndbridge/embed/interpreter.h"

namespace ndbridge::inline v1::internal {

// On success this thread is Python's main one, and holds the GIL. On failure
// Python is not running. One caller at a time.
absl::Status StartPython(const InterpreterOptions& options);

// Makes the threads that scripts start from a host's thread non-daemon by
// default, as they are under `python`. Needs the GIL, and fails with Python's
// errors.
absl::Status StartThreadsAsPythonDoes();

// Puts `folder` first on sys.path, unless it is there. Needs the GIL.
absl::Status AddModulePath(const std::string& folder);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_STARTUP_H_
