#include "ndbridge/worker/internal/paths.h"

#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/platform/internal/environments.h"
#include "ndbridge/platform/internal/paths.h"

namespace ndbridge::inline v1::internal {

absl::Status CheckNoNul(const std::string& text, const char* what) {
  const size_t nul = text.find('\0');
  if (nul == std::string::npos) return absl::OkStatus();
  return ValueError(what, " has a NUL after '", text.substr(0, nul), "'");
}

absl::Status CheckPathsAndArgv(const std::vector<std::string>& module_paths,
                               const std::vector<std::string>& argv) {
  for (const std::string& argument : argv)
    NDBRIDGE_RETURN_IF_ERROR(CheckNoNul(argument, "an item of argv"));
  for (const std::string& path : module_paths) {
    NDBRIDGE_RETURN_IF_ERROR(CheckNoNul(path, "a module path"));
    if (std::error_code error; !std::filesystem::exists(PathOf(path), error)) {
      return absl::NotFoundError(
          absl::StrCat("module path '", path, "' does not exist"));
    }
  }
  return absl::OkStatus();
}

std::filesystem::path ChooseEnvironment(const std::string& virtual_env,
                                        bool isolated) {
  return PathOf(virtual_env.empty() && !isolated
                    ? EnvironmentText("VIRTUAL_ENV")
                    : virtual_env);
}

absl::Status CheckHasInterpreter(const std::filesystem::path& prefix,
                                 const std::string& command) {
  std::error_code error;
  if (std::filesystem::exists(prefix / InterpreterIn(prefix), error))
    return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat(
      "'", TextOf(prefix), "' is not a virtual environment: it has no ",
      InterpreterIn(prefix), "; make one with `", command, " -m venv`"));
}

std::string AbsolutePath(const std::string& path) {
  std::error_code error;
  const auto absolute = std::filesystem::absolute(PathOf(path), error);
  return error ? path : TextOf(absolute);
}

}  // namespace ndbridge::inline v1::internal
