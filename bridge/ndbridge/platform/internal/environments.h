// Where a Python environment, virtual or conda's, keeps its files. Any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_ENVIRONMENTS_H_
#define NDBRIDGE_PLATFORM_INTERNAL_ENVIRONMENTS_H_

#include <filesystem>
#include <string>
#include <vector>

#include "ndbridge/platform/internal/system.h"

namespace ndbridge::inline v1::internal {

struct PythonVersion {
  int major_number;
  int minor_number;
  bool free_threaded;
};

// What separates the folders in a variable such as PYTHONPATH.
inline constexpr char kPathListSeparator = NDBRIDGE_WINDOWS ? ';' : ':';

// How a user makes a program load a particular shared library.
inline constexpr const char* kLoaderAdvice =
    NDBRIDGE_WINDOWS ? "copy it beside the program"
    : NDBRIDGE_LINUX ? "build with that Python, or put its folder in the run "
                       "path or LD_LIBRARY_PATH"
                     : "build with that Python, or put its folder in the run "
                       "path or DYLD_LIBRARY_PATH";

// The command by which a user starts that version.
std::string PythonCommand(const PythonVersion& version);

// The environment's interpreter, or where it would be, relative to its folder.
const char* InterpreterIn(const std::filesystem::path& environment);

// The folder with the interpreter from which a virtual environment was made.
// Empty for any other folder.
std::filesystem::path BaseOfEnvironment(
    const std::filesystem::path& environment);

// Whether the environment was made for that version.
bool IsEnvironmentOf(const std::filesystem::path& environment,
                     const PythonVersion& version);

// Whether `home` is a whole Python of that version, whose library may be
// zipped.
bool HasStandardLibrary(const std::filesystem::path& home,
                        const PythonVersion& version);

// Whether `folder` is one of those that a standard library has on `sys.path`.
bool IsStandardFolder(const std::filesystem::path& folder);

// The interpreter of such a whole Python, or where it would be.
std::filesystem::path ProgramIn(const std::filesystem::path& home,
                                const PythonVersion& version);

// Its shared libraries with CPython's code. On Windows, where a standard
// library does not show its version, they include those of other versions.
std::vector<std::filesystem::path> SharedPythonsIn(
    const std::filesystem::path& home, const PythonVersion& version);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_ENVIRONMENTS_H_
