#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX

#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "ndbridge/platform/internal/environments.h"
#include "ndbridge/platform/internal/paths.h"

namespace ndbridge::inline v1::internal {

std::filesystem::path PathOf(const std::string& text) { return text; }
std::string TextOf(const std::filesystem::path& path) { return path; }

std::string EnvironmentText(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string PythonCommand(const PythonVersion& version) {
  return absl::StrCat("python", version.major_number, ".", version.minor_number,
                      version.free_threaded ? "t" : "");
}

const char* InterpreterIn(const std::filesystem::path& /*environment*/) {
  return "bin/python";
}

bool IsEnvironmentOf(const std::filesystem::path& environment,
                     const PythonVersion& version) {
  std::error_code error;
  return std::filesystem::is_directory(
      environment / "lib" / PythonCommand(version) / "site-packages", error);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_POSIX
