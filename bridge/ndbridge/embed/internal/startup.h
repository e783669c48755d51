// Starting CPython in a given environment.

#ifndef NDBRIDGE_EMBED_INTERNAL_STARTUP_H_
#define NDBRIDGE_EMBED_INTERNAL_STARTUP_H_

#include <string>

#include "absl/status/status.h"

namespace ndbridge::inline v1::internal {

// On success this thread is Python's main one, and holds the GIL. On failure
// Python is not running. `virtual_env` is as in InterpreterOptions. One caller
// at a time.
absl::Status StartPython(const std::string& virtual_env);

// Puts `folder` on sys.path, first or last, unless it is there. Needs the GIL.
absl::Status AddModulePath(const std::string& folder, bool first);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_STARTUP_H_
