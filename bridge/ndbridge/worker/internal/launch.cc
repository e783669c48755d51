#include "ndbridge/worker/internal/launch.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "ndbridge/c_api.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/platform/internal/environments.h"
#include "ndbridge/platform/internal/paths.h"
#include "ndbridge/worker/internal/paths.h"

namespace ndbridge::inline v1::internal {
namespace {

absl::StatusOr<std::string> ChoosePython(const WorkerOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(CheckNoNul(options.python, "python"));
  NDBRIDGE_RETURN_IF_ERROR(CheckNoNul(options.virtual_env, "virtual_env"));
  if (!options.python.empty()) {
    if (!options.virtual_env.empty())
      return ValueError("give `python` or `virtual_env`, but not both");
    return PathOf(options.python).has_parent_path()
               ? AbsolutePath(options.python)
               : options.python;
  }
  const std::filesystem::path prefix =
      ChooseEnvironment(options.virtual_env, options.isolated);
  if (prefix.empty()) return std::string(NDBRIDGE_DEFAULT_PYTHON);
  NDBRIDGE_RETURN_IF_ERROR(CheckHasInterpreter(prefix, "python"));
  return AbsolutePath(TextOf(prefix / InterpreterIn(prefix)));
}

// To Python an empty entry means the working folder, and a shell leaves one
// after `PYTHONPATH=$PYTHONPATH:folder`. A relative entry would mean another
// folder once the host has moved.
std::string SettledModulePath(const std::string& variable) {
  const char separator = kPathListSeparator;
  std::vector<std::string> folders =
      absl::StrSplit(variable, separator, absl::SkipEmpty());
  for (std::string& folder : folders) {
    const std::string absolute = AbsolutePath(folder);
    if (absolute.find(separator) == std::string::npos) folder = absolute;
  }
  return absl::StrJoin(folders, std::string(1, separator));
}

absl::Status SetVariables(const std::map<std::string, std::string>& variables,
                          Launch& launch) {
  for (const auto& [name, value] : variables) {
    NDBRIDGE_RETURN_IF_ERROR(CheckNoNul(name + value, "a variable"));
    if (name.empty() || name.find('=') != std::string::npos)
      return ValueError("'", name, "' cannot be the name of a variable");
    launch.environment[VariableName(name)] = value;
  }
  if (const auto found = launch.environment.find("PYTHONPATH");
      found != launch.environment.end()) {
    found->second = SettledModulePath(found->second);
  }
  return absl::OkStatus();
}

}  // namespace

CallOptions::Clock::time_point After(std::chrono::milliseconds wait) {
  return CallOptions::Clock::now() + std::clamp<std::chrono::milliseconds>(
                                         wait, {}, std::chrono::years(100));
}

absl::StatusOr<std::vector<Launch>> PlanLaunches(const WorkerOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(
      CheckPathsAndArgv(options.module_paths, options.argv));
  if (options.max_queued < 0) return ValueError("max_queued is negative");
  if (options.max_calls < 0) return ValueError("max_calls is negative");
  if (options.max_memory < 0) return ValueError("max_memory is negative");
  if (options.max_concurrent < 1)
    return ValueError("max_concurrent must be at least 1");
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string python, ChoosePython(options));
  // Both flags keep the working folder off the module path.
  Launch launch = {options,
                   {python, options.isolated ? "-I" : "-P", "-u", "-Xutf8",
                    "-Xfaulthandler", "-m", "ndbridge._worker"},
                   CurrentEnvironment()};
  launch.options.environment_of_each.clear();
  NDBRIDGE_RETURN_IF_ERROR(SetVariables(options.environment, launch));
  List paths;
  for (const std::string& path : options.module_paths)
    paths.emplace_back(AbsolutePath(path));
  launch.start_values = {NDB_VERSION, std::move(paths),
                         List(options.argv.begin(), options.argv.end())};
  std::vector<Launch> launches;
  for (const auto& variables : options.environment_of_each) {
    launches.push_back(launch);
    NDBRIDGE_RETURN_IF_ERROR(SetVariables(variables, launches.back()));
  }
  if (launches.empty()) launches.push_back(std::move(launch));
  return launches;
}

}  // namespace ndbridge::inline v1::internal
