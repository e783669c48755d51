#include "ndbridge/embed/internal/installations.h"

#include <Python.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>
#include <ios>
#include <memory>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/platform/internal/environments.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/loading.h"
#include "ndbridge/platform/internal/paths.h"
#include "ndbridge/worker/internal/paths.h"

namespace ndbridge::inline v1::internal {
namespace {

namespace fs = std::filesystem;

#ifdef Py_GIL_DISABLED
constexpr PythonVersion kVersion = {PY_MAJOR_VERSION, PY_MINOR_VERSION, true};
#else
constexpr PythonVersion kVersion = {PY_MAJOR_VERSION, PY_MINOR_VERSION, false};
#endif

// The file in which this process has CPython's code.
fs::path LoadedFile() {
  std::error_code error;
  return fs::weakly_canonical(LibraryFileOf(Py_GetCompiler()), error);
}

// Such as "3.12.3". The loader may have found another than PY_VERSION.
std::string LoadedRelease() {
  const std::string version = Py_GetVersion();
  return version.substr(0, version.find(' '));
}

// The literals from which the loaded CPython makes `sys.version`, and which so
// are in each binary of its build. They leave out the time of day, since a
// build's program and its library may be compiled one after the other.
std::vector<std::string> LoadedBuild() {
  const std::vector<std::string> info = absl::StrSplit(Py_GetBuildInfo(), ", ");
  std::vector<std::string> literals = {LoadedRelease(), Py_GetCompiler()};
  if (info.size() > 1) literals.push_back(info[info.size() - 2]);
  for (std::string& literal : literals) literal.push_back('\0');
  return literals;
}

// Whether `installation` has a CPython, and that is not the loaded one or a
// copy of it. A bundle that has only a standard library is taken on trust.
bool IsAnotherBuild(const fs::path& installation) {
  if (installation.empty()) return false;
  std::vector<fs::path> binaries = SharedPythonsIn(installation, kVersion);
  const fs::path loaded = LoadedFile();
  for (const fs::path& binary : binaries) {
    if (std::error_code error; fs::equivalent(binary, loaded, error))
      return false;
  }
  binaries.push_back(ProgramIn(installation, kVersion));
  bool has_cpython = false;
  for (const fs::path& binary : binaries) {
    std::ostringstream contents;
    contents << std::ifstream(binary, std::ios::binary).rdbuf();
    const auto has = [bytes = contents.str()](std::string_view text) {
      return bytes.find(text) != std::string::npos;
    };
    // A program that only calls the shared library lacks this symbol.
    if (!has("Py_GetBuildInfo")) continue;
    const std::vector<std::string> build = LoadedBuild();
    if (std::all_of(build.begin(), build.end(), std::cref(has))) return false;
    has_cpython = true;
  }
  return has_cpython;
}

// The nearest installation that contains `path`, as CPython looks for it. Empty
// if there is none.
fs::path InstallationAround(fs::path path) {
  for (; path.has_relative_path(); path = path.parent_path()) {
    if (HasStandardLibrary(path, kVersion)) return path;
  }
  return {};
}

// The installation that `executable` runs, or else an empty path.
fs::path InstallationOf(const fs::path& executable) {
  const fs::path base =
      BaseOfEnvironment(executable.parent_path().parent_path());
  fs::path found = InstallationAround(base);
  std::error_code error;
  if (found.empty() && (base.empty() || fs::is_symlink(executable, error)))
    found = InstallationAround(fs::canonical(executable, error).parent_path());
  return found;
}

// The program of the loaded build, or an empty path if it cannot be found.
fs::path OwnProgram() {
  for (const fs::path& installation :
       {InstallationAround(LoadedFile().parent_path()),
        InstallationOf(PathOf(NDBRIDGE_DEFAULT_PYTHON))}) {
    if (installation.empty() || IsAnotherBuild(installation)) continue;
    fs::path program = ProgramIn(installation, kVersion);
    if (std::error_code error; fs::exists(program, error)) return program;
  }
  return {};
}

// The same for advice, in which any Python of that version is the last resort.
std::string OwnCommand() {
  const std::string program = TextOf(OwnProgram());
  if (program.empty()) return PythonCommand(kVersion);
  return program.find_first_of(" '") == std::string::npos
             ? program
             : absl::StrCat("\"", program, "\"");
}

// `source` names what chose `installation`, and `remedy` is its own advice.
absl::Status AnotherBuildError(const fs::path& installation,
                               const std::string& source,
                               const std::string& remedy) {
  const std::vector<fs::path> shared = SharedPythonsIn(installation, kVersion);
  return RuntimeError(
      source, " uses the Python in '", TextOf(installation),
      "', but this program has loaded another build, Python ", LoadedRelease(),
      " from '", TextOf(LoadedFile()),
      "', which that one's modules could crash; ", remedy,
      shared.empty()
          ? ""
          : absl::StrCat(", or make the program load '", TextOf(shared[0]),
                         "' (", kLoaderAdvice, ")"));
}

std::vector<std::string> PathsInVariable(const char* name,
                                         const InterpreterOptions& options) {
  if (options.isolated) return {};
  return absl::StrSplit(EnvironmentText(name), kPathListSeparator,
                        absl::SkipEmpty());
}

// A folder of a standard library hides the loaded build's own.
absl::Status CheckSearchPaths(const std::vector<std::string>& folders,
                              const char* source) {
  for (const std::string& text : folders) {
    std::error_code error;
    const fs::path folder = fs::canonical(PathOf(text), error);
    if (error || !IsStandardFolder(folder)) continue;
    if (const fs::path installation = InstallationAround(folder);
        IsAnotherBuild(installation)) {
      return AnotherBuildError(installation, source,
                               absl::StrCat("remove '", text, "' from it"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<ChosenPython> ChooseBundle(const InterpreterOptions& options) {
  if (!options.virtual_env.empty())
    return ValueError("give `home` or `virtual_env`, but not both");
  const fs::path home =
      (ProgramFile().parent_path() / PathOf(options.home)).lexically_normal();
  if (!HasStandardLibrary(home, kVersion)) {
    return absl::NotFoundError(absl::StrCat(
        "home '", TextOf(home), "' does not have the standard library of ",
        PythonCommand(kVersion)));
  }
  if (IsAnotherBuild(home))
    return AnotherBuildError(home, "`home`", "ship the loaded build");
  return ChosenPython{home, ProgramIn(home, kVersion)};
}

absl::StatusOr<ChosenPython> ChooseNamedEnvironment(const fs::path& folder) {
  const std::string command = OwnCommand();
  NDBRIDGE_RETURN_IF_ERROR(CheckHasInterpreter(folder, command));
  if (!IsEnvironmentOf(folder, kVersion)) {
    return RuntimeError("'", TextOf(folder),
                        "' is for another version of Python; this program "
                        "needs one made with `",
                        command, " -m venv`");
  }
  const fs::path prefix = fs::absolute(folder);
  const fs::path executable = prefix / InterpreterIn(prefix);
  if (const fs::path installation = InstallationOf(executable);
      IsAnotherBuild(installation)) {
    return AnotherBuildError(
        installation, absl::StrCat("the environment '", TextOf(folder), "'"),
        absl::StrCat("make an environment with `", command, " -m venv`"));
  }
  return ChosenPython{prefix, executable};
}

// Whether `program` is plainly the interpreter of an installation of this
// version, or a link to that.
bool IsPlainProgram(const fs::path& program) {
  const fs::path installation = InstallationOf(program);
  std::error_code error;
  return !installation.empty() &&
         fs::equivalent(program, ProgramIn(installation, kVersion), error);
}

// The `sys.executable` of `work.program`, which may be a script that starts
// another, as pyenv's shims are.
absl::StatusOr<fs::path> AskForExecutable(ndbridge_sys_work& work,
                                          bool isolated) {
  constexpr char kCode[] = NDBRIDGE_SYS_DEFINE_ANSWER
      "import sysconfig\n"
      "t=sysconfig.get_config_var('Py_GIL_DISABLED') or 0\n"
      "answer('%d %d %d'%(*sys.version_info[:2],t),sys.executable)";
  const char* arguments[] = {nullptr, nullptr, isolated ? "-Ic" : "-c", kCode,
                             nullptr};
  const char* answer =
      ndbridge_sys_ask(&work, arguments, NDBRIDGE_SYS_LIMIT_MS);
  if (answer == nullptr) return RuntimeError(work.error);
  const std::string version =
      absl::StrCat(kVersion.major_number, " ", kVersion.minor_number, " ",
                   kVersion.free_threaded ? 1 : 0);
  if (answer == version) return PathOf(answer + version.size() + 1);
  return RuntimeError("'", work.program,
                      "' is another version of Python; this program needs `",
                      OwnCommand(), "`, or an environment made with it");
}

absl::StatusOr<ChosenPython> ChooseProgram(const InterpreterOptions& options) {
  const auto work = std::make_unique<ndbridge_sys_work>();
  if (ndbridge_sys_find_python(work.get(), options.python.c_str()) == 0)
    return absl::NotFoundError(work->error);
  fs::path executable = PathOf(AbsolutePath(work->program));
  if (!IsPlainProgram(executable)) {
    NDBRIDGE_ASSIGN_OR_RETURN(executable,
                              AskForExecutable(*work, options.isolated));
  }
  if (const fs::path installation = InstallationOf(executable);
      IsAnotherBuild(installation)) {
    return AnotherBuildError(installation,
                             absl::StrCat("'", options.python, "'"),
                             absl::StrCat("choose `", OwnCommand(),
                                          "`, or an environment made with it"));
  }
  return ChosenPython{{}, executable};
}

// `home` is the value of PYTHONHOME, which has been checked, or is empty.
absl::StatusOr<ChosenPython> ChooseDefault(const fs::path& home) {
  const fs::path built_with = PathOf(NDBRIDGE_DEFAULT_PYTHON);
  const fs::path installation = InstallationOf(built_with);
  const bool foreign = IsAnotherBuild(installation);
  if (!foreign && !installation.empty()) return ChosenPython{{}, built_with};
  if (!home.empty()) return ChosenPython{{}, ProgramIn(home, kVersion)};
  if (foreign) {
    return AnotherBuildError(
        installation,
        absl::StrCat("'", TextOf(built_with),
                     "', which the program was built with,"),
        absl::StrCat("set VIRTUAL_ENV to an environment made with `",
                     OwnCommand(), " -m venv`"));
  }
  // The program may have been built on another machine.
  std::error_code error;
  const fs::path own = fs::exists(built_with, error) ? "" : OwnProgram();
  return ChosenPython{{}, own.empty() ? built_with : own};
}

}  // namespace

absl::StatusOr<ChosenPython> ChooseHostedPython(
    const InterpreterOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(
      CheckSearchPaths(options.module_paths, "`module_paths`"));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckSearchPaths(PathsInVariable("PYTHONPATH", options), "PYTHONPATH"));
  if (!options.python.empty() &&
      (!options.virtual_env.empty() || !options.home.empty())) {
    return ValueError("give only one of `virtual_env`, `python` and `home`");
  }
  if (!options.home.empty()) return ChooseBundle(options);
  const std::vector<std::string> homes = PathsInVariable("PYTHONHOME", options);
  for (const std::string& home : homes) {
    if (IsAnotherBuild(PathOf(home)))
      return AnotherBuildError(PathOf(home), "PYTHONHOME", "unset PYTHONHOME");
  }
  if (!options.python.empty()) return ChooseProgram(options);
  const fs::path environment =
      ChooseEnvironment(options.virtual_env, options.isolated);
  if (!environment.empty()) return ChooseNamedEnvironment(environment);
  return ChooseDefault(PathOf(homes.empty() ? "" : homes[0]));
}

}  // namespace ndbridge::inline v1::internal
