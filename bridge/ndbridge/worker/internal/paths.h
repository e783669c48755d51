// Checking the paths that a host gives for Python, in this process or in a
// worker. Any thread.

#ifndef NDBRIDGE_WORKER_INTERNAL_PATHS_H_
#define NDBRIDGE_WORKER_INTERNAL_PATHS_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace ndbridge::inline v1::internal {

// An error if `text` has a NUL, at which the system or Python would cut it.
// `what` names it.
absl::Status CheckNoNul(const std::string& text, const char* what);

// That error, or NotFound for a module path that does not exist.
absl::Status CheckPathsAndArgv(const std::vector<std::string>& module_paths,
                               const std::vector<std::string>& argv);

// The folder that these two options choose. It is empty for the Python that the
// program was built with.
std::filesystem::path ChooseEnvironment(const std::string& virtual_env,
                                        bool isolated);

// NotFound unless `prefix` has an interpreter. The message suggests `command`.
absl::Status CheckHasInterpreter(const std::filesystem::path& prefix,
                                 const std::string& command);

// `path` from the working folder. Whoever opens it reports one that leads
// nowhere.
std::string AbsolutePath(const std::string& path);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_PATHS_H_
