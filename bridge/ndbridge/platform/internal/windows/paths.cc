#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_WINDOWS

#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "ndbridge/platform/internal/environments.h"
#include "ndbridge/platform/internal/paths.h"
#include "ndbridge/platform/internal/windows/api.h"

namespace ndbridge::inline v1::internal {
namespace {

bool Exists(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::exists(path, error);
}

}  // namespace

// std::filesystem's own conversions would throw for bad text.
std::filesystem::path PathOf(const std::string& text) {
  const int size = static_cast<int>(text.size());
  std::wstring wide(size, 0);
  wide.resize(
      MultiByteToWideChar(CP_UTF8, 0, text.data(), size, wide.data(), size));
  return wide;
}

std::string TextOf(const std::filesystem::path& path) {
  const int size = static_cast<int>(path.native().size());
  std::string text(3 * path.native().size(), 0);
  text.resize(WideCharToMultiByte(CP_UTF8, 0, path.c_str(), size, text.data(),
                                  3 * size, nullptr, nullptr));
  return text;
}

std::filesystem::path ProgramFile() {
  std::wstring file(32768, 0);
  file.resize(GetModuleFileNameW(nullptr, file.data(),
                                 static_cast<DWORD>(file.size())));
  return file;
}

std::string EnvironmentText(const char* name) {
  constexpr DWORD kLongest = 32768;
  std::wstring value(kLongest, 0);
  const DWORD size =
      GetEnvironmentVariableW(PathOf(name).c_str(), value.data(), kLongest);
  return TextOf(value.substr(0, size < kLongest ? size : 0));
}

std::string PythonCommand(const PythonVersion& version) {
  return absl::StrCat("py -", version.major_number, ".", version.minor_number,
                      version.free_threaded ? "t" : "");
}

const char* InterpreterIn(const std::filesystem::path& environment) {
  return Exists(environment / "python.exe") ? "python.exe"
                                            : "Scripts\\python.exe";
}

// No folder here is named after the version, but Python's library is. A virtual
// environment's is in the folder that it names as its home.
bool IsEnvironmentOf(const std::filesystem::path& environment,
                     const PythonVersion& version) {
  const std::filesystem::path base = BaseOfEnvironment(environment);
  const std::filesystem::path& home = base.empty() ? environment : base;
  return Exists(home / absl::StrCat("python", version.major_number,
                                    version.minor_number,
                                    version.free_threaded ? "t" : "", ".dll"));
}

bool HasStandardLibrary(const std::filesystem::path& home,
                        const PythonVersion& version) {
  return Exists(home / "Lib" / "encodings") ||
         Exists(home / absl::StrCat("python", version.major_number,
                                    version.minor_number,
                                    version.free_threaded ? "t" : "", ".zip"));
}

std::filesystem::path ProgramIn(const std::filesystem::path& home,
                                const PythonVersion& version) {
  const std::filesystem::path exact =
      home / absl::StrCat("python", version.major_number, ".",
                          version.minor_number,
                          version.free_threaded ? "t" : "", ".exe");
  return Exists(exact) ? exact : home / "python.exe";
}

std::vector<std::filesystem::path> SharedPythonsIn(
    const std::filesystem::path& home, const PythonVersion& version) {
  // python3.dll and python3t.dll only forward to the real one.
  const std::string start = absl::StrCat("python", version.major_number);
  std::vector<std::filesystem::path> found;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(home, error), end;
       !error && entry != end; entry.increment(error)) {
    const std::string name = TextOf(entry->path().filename());
    if (name.starts_with(start) && name.ends_with(".dll") &&
        absl::ascii_isdigit(name[start.size()])) {
      found.push_back(entry->path());
    }
  }
  return found;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WINDOWS
