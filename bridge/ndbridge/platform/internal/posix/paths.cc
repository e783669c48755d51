#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_POSIX

#ifdef __APPLE__
#include <mach-o/dyld.h>
#endif

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/platform/internal/environments.h"
#include "ndbridge/platform/internal/paths.h"

namespace ndbridge::inline v1::internal {

std::filesystem::path PathOf(const std::string& text) { return text; }
std::string TextOf(const std::filesystem::path& path) { return path; }

std::filesystem::path ProgramFile() {
  char file[4096] = "/proc/self/exe";
#ifdef __APPLE__
  uint32_t size = sizeof file;
  _NSGetExecutablePath(file, &size);
#endif
  std::error_code error;
  return std::filesystem::canonical(file, error);
}

std::string EnvironmentText(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string PythonCommand(const PythonVersion& version) {
  return absl::StrCat("python", version.major_number, ".", version.minor_number,
                      version.free_threaded ? "t" : "");
}

const char* InterpreterIn(const std::filesystem::path& environment) {
  std::error_code error;
  return !exists(environment / "bin/python", error) &&
                 exists(environment / "bin/python3", error)
             ? "bin/python3"
             : "bin/python";
}

bool IsEnvironmentOf(const std::filesystem::path& environment,
                     const PythonVersion& version) {
  std::error_code error;
  return std::filesystem::is_directory(
      environment / "lib" / PythonCommand(version) / "site-packages", error);
}

bool HasStandardLibrary(const std::filesystem::path& home,
                        const PythonVersion& version) {
  const std::string zipped =
      absl::StrCat("python", version.major_number, version.minor_number,
                   version.free_threaded ? "t" : "", ".zip");
  std::error_code error;
  for (const char* libraries : {"lib", "lib64"}) {
    if (exists(home / libraries / PythonCommand(version) / "encodings",
               error) ||
        exists(home / libraries / zipped, error)) {
      return true;
    }
  }
  return false;
}

std::filesystem::path ProgramIn(const std::filesystem::path& home,
                                const PythonVersion& version) {
  // Several versions may share a folder such as /usr.
  const std::filesystem::path exact = home / "bin" / PythonCommand(version);
  std::error_code error;
  return exists(exact, error) ? exact : home / InterpreterIn(home);
}

std::vector<std::filesystem::path> SharedPythonsIn(
    const std::filesystem::path& home, const PythonVersion& version) {
  std::vector<std::filesystem::path> folders = {home / "lib64", home / "lib"};
  // Debian has one for each processor, such as x86_64-linux-gnu.
  std::error_code error;
  for (std::filesystem::directory_iterator entry(home / "lib", error), end;
       !error && entry != end; entry.increment(error)) {
    if (entry->path().filename().native().find("-linux-") != std::string::npos)
      folders.push_back(entry->path());
  }
  std::vector<std::filesystem::path> found;
  for (const std::filesystem::path& folder : folders) {
    for (const char* ending : {".so.1.0", ".dylib", "d.so.1.0"}) {
      const auto file = folder / ("lib" + PythonCommand(version) + ending);
      if (exists(file, error)) found.push_back(file);
    }
  }
  return found;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_POSIX
