#include "ndbridge/embed/internal/startup.h"

#include <Python.h>

#include <csignal>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/embed/internal/output.h"
#include "ndbridge/platform/internal/environments.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/paths.h"
#include "ndbridge/python/internal/release/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

namespace fs = std::filesystem;

#ifdef Py_GIL_DISABLED
constexpr PythonVersion kVersion = {PY_MAJOR_VERSION, PY_MINOR_VERSION, true};
#else
constexpr PythonVersion kVersion = {PY_MAJOR_VERSION, PY_MINOR_VERSION, false};
#endif

// CPython starts without a word in a wrong environment, so look first.
absl::Status CheckEnvironment(const fs::path& prefix) {
  if (std::error_code error;
      !fs::exists(prefix / InterpreterIn(prefix), error)) {
    return absl::NotFoundError(absl::StrCat(
        "'", TextOf(prefix), "' is not a virtual environment: it has no ",
        InterpreterIn(prefix), "; make one with `", PythonCommand(kVersion),
        " -m venv`"));
  }
  if (!IsEnvironmentOf(prefix, kVersion)) {
    return RuntimeError("'", TextOf(prefix),
                        "' is for another version of Python; this program "
                        "needs one made with `",
                        PythonCommand(kVersion), " -m venv`");
  }
  return absl::OkStatus();
}

absl::Status InitializeFor(const fs::path& executable) {
  PyPreConfig before;
  PyPreConfig_InitPythonConfig(&before);
  before.configure_locale = 0;
  before.utf8_mode = 1;
  PyStatus status = Py_PreInitialize(&before);
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.install_signal_handlers = 0;
  config.configure_c_stdio = 0;
  // A host may crash, or exit without ending Python.
  config.buffered_stdio = 0;
  config.parse_argv = 0;
  // A link must not be resolved: it is how CPython finds the environment.
  if (PyStatus_Exception(status) == 0) {
    status = PyConfig_SetBytesString(&config, &config.executable,
                                     TextOf(executable).c_str());
  }
  if (PyStatus_Exception(status) == 0)
    status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (PyStatus_Exception(status) == 0) return absl::OkStatus();
  return RuntimeError(
      "Python could not start as ", TextOf(executable), ": ",
      status.err_msg != nullptr ? status.err_msg : "it asked to exit",
      "; check PYTHONHOME and the environment's pyvenv.cfg");
}

// The first import of `signal` takes over SIGINT, whatever the configuration
// says. Let that happen now, and give the signal back.
absl::Status LeaveSigintAlone() {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef module,
                            Checked(PyImport_ImportModule("_signal")));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef pythons,
                            Attribute(module.get(), "default_int_handler"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef handler,
      Checked(PyObject_CallMethod(module.get(), "getsignal", "i", SIGINT)));
  if (handler.get() != pythons.get()) return absl::OkStatus();
  return Checked(PyObject_CallMethod(module.get(), "signal", "ii", SIGINT, 0))
      .status();
}

absl::Status Prepare(const fs::path& prefix, const fs::path& executable) {
  NDBRIDGE_RETURN_IF_ERROR(LeaveSigintAlone());
  NDBRIDGE_RETURN_IF_ERROR(OrderOutputAfterHosts());
  // Up to 3.12, whichever thread imports this first becomes the main one.
  NDBRIDGE_RETURN_IF_ERROR(
      Checked(PyImport_ImportModule("threading")).status());
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef actual,
                            ImportAttribute("sys", "prefix"));
  if (std::error_code error;
      !prefix.empty() &&
      !fs::equivalent(prefix, PathOf(Str(actual.get())), error)) {
    return RuntimeError("Python started in '", Str(actual.get()), "', not in '",
                        TextOf(prefix), "'; check PYTHONHOME and pyvenv.cfg");
  }
  if (const auto numpy = Checked(PyImport_ImportModule("numpy")); !numpy.ok()) {
    return RuntimeError(numpy.status().message(), "; install NumPy with `",
                        TextOf(executable), " -m pip install numpy ml_dtypes`");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status StartPython(const std::string& virtual_env) {
  fs::path prefix = PathOf(virtual_env.empty() ? EnvironmentText("VIRTUAL_ENV")
                                               : virtual_env);
  fs::path executable = PathOf(NDBRIDGE_DEFAULT_PYTHON);
  if (!prefix.empty()) {
    NDBRIDGE_RETURN_IF_ERROR(CheckEnvironment(prefix));
    prefix = fs::absolute(prefix);
    executable = prefix / InterpreterIn(prefix);
  }
  // CPython keeps part of its paths after it ends.
  static bool tried = false;
  if (std::exchange(tried, true)) {
    return RuntimeError(
        "Python failed to start earlier, and cannot be restarted in the same "
        "process");
  }
  // Extension modules expect to find libpython's symbols, which they do not if
  // the host was loaded privately.
  if (!NDBRIDGE_FAULT("libpython_stays_local"))
    ExposeSymbolsOf(Py_GetVersion());
  NDBRIDGE_RETURN_IF_ERROR(InitializeFor(executable));
  absl::Status status = Prepare(prefix, executable);
  if (!status.ok()) {
    // The exception must not outlive its interpreter.
    status = absl::Status(status.code(), status.message());
    Py_FinalizeEx();
  }
  return status;
}

absl::Status CheckNoNul(const std::string& text, const char* what) {
  const size_t nul = text.find('\0');
  if (nul == std::string::npos) return absl::OkStatus();
  return ValueError(what, " has a NUL after '", text.substr(0, nul), "'");
}

absl::Status AddModulePath(const std::string& folder) {
  std::error_code error;
  const fs::path absolute = fs::canonical(PathOf(folder), error);
  if (error) {
    return absl::NotFoundError(
        absl::StrCat("module path '", folder, "': ", error.message()));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef path, ImportAttribute("sys", "path"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef entry,
      Checked(PyUnicode_DecodeFSDefault(TextOf(absolute).c_str())));
  const int present = PySequence_Contains(path.get(), entry.get());
  if (present != 0) return CheckedCode(present);
  return CheckedCode(PyList_Insert(path.get(), 0, entry.get()));
}

}  // namespace ndbridge::inline v1::internal
