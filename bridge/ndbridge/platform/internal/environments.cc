#include "ndbridge/platform/internal/environments.h"

#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>

#include "absl/strings/ascii.h"
#include "ndbridge/platform/internal/paths.h"

namespace ndbridge::inline v1::internal {

std::filesystem::path BaseOfEnvironment(
    const std::filesystem::path& environment) {
  std::ifstream settings(environment / "pyvenv.cfg");
  for (std::string line; std::getline(settings, line);) {
    const size_t equals = line.find('=');
    if (equals == std::string::npos) continue;
    std::string key = line.substr(0, equals);
    std::string value = line.substr(equals + 1);
    absl::StripAsciiWhitespace(&key);
    absl::StripAsciiWhitespace(&value);
    if (absl::AsciiStrToLower(key) == "home") return PathOf(value);
  }
  return {};
}

bool IsStandardFolder(const std::filesystem::path& folder) {
  std::error_code error;
  return folder.filename() == (NDBRIDGE_WINDOWS ? "DLLs" : "lib-dynload") ||
         exists(folder / "encodings" / "aliases.py", error);
}

}  // namespace ndbridge::inline v1::internal
