// Choosing the Python that a host starts. An installation is the folder with a
// Python's standard library, which a virtual environment only refers to.

#ifndef NDBRIDGE_EMBED_INTERNAL_INSTALLATIONS_H_
#define NDBRIDGE_EMBED_INTERNAL_INSTALLATIONS_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "ndbridge/embed/interpreter.h"

namespace ndbridge::inline v1::internal {

struct ChosenPython {
  // What `sys.prefix` must be. Empty if the options name no folder.
  std::filesystem::path prefix;
  // `sys.executable`, from which CPython finds the environment.
  std::filesystem::path executable;
};

// The Python that `options` and the process's variables choose. CPython would
// run with any standard library that it finds, so this fails, and says what to
// do, if that is not the one of the libpython in this process. It reads
// files, and may run `options.python`. One caller at a time, before Python
// starts.
absl::StatusOr<ChosenPython> ChooseHostedPython(
    const InterpreterOptions& options);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_INSTALLATIONS_H_
