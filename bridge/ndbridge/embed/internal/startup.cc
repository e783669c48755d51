#include "ndbridge/embed/internal/startup.h"

#include <Python.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/embed/internal/installations.h"
#include "ndbridge/embed/internal/output.h"
#include "ndbridge/embed/internal/signal_handlers.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/platform/internal/paths.h"
#include "ndbridge/platform/internal/signals.h"
#include "ndbridge/python/internal/calls/call.h"
#include "ndbridge/python/internal/calls/embedded.h"
#include "ndbridge/python/internal/calls/gate.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/release.h"

namespace ndbridge::inline v1::internal {
namespace {

namespace fs = std::filesystem;

constexpr char kStartupSource[] = {
#include "startup_py.inc"
    0};
constinit EmbeddedFile startup_py(kStartupSource);

constexpr char kRunPathSource[] = {
#include "run_path_py.inc"
    0};
constinit EmbeddedFile run_path_py(kRunPathSource);

absl::Status InitializeFor(const fs::path& prefix, const fs::path& executable,
                           const InterpreterOptions& options) {
  PyPreConfig before;
  PyPreConfig_InitPythonConfig(&before);
  before.configure_locale = 0;
  before.utf8_mode = 1;
  before.isolated = options.isolated ? 1 : 0;
  PyStatus status = Py_PreInitialize(&before);
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.install_signal_handlers = 0;
  config.configure_c_stdio = 0;
  // A host may crash, or exit without ending Python.
  config.buffered_stdio = 0;
  config.parse_argv = 0;
  config.isolated = before.isolated;
  if (PyStatus_Exception(status) == 0 && !options.home.empty()) {
    status =
        PyConfig_SetBytesString(&config, &config.home, TextOf(prefix).c_str());
  }
  if (PyStatus_Exception(status) == 0 && !options.argv.empty()) {
    std::vector<char*> argv;
    argv.reserve(options.argv.size());
    for (const std::string& argument : options.argv)
      argv.push_back(const_cast<char*>(argument.c_str()));
    status = PyConfig_SetBytesArgv(&config, std::ssize(argv), argv.data());
  }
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
                            Checked(PyImport_ImportModule("signal")));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef pythons,
                            Attribute(module.get(), "default_int_handler"));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef handler,
                            CallMethod(module.get(), "getsignal", "i", SIGINT));
  if (handler.get() != pythons.get()) return absl::OkStatus();
  return CallMethod(module.get(), "signal", "ii", SIGINT, 0).status();
}

absl::Status Prepare(const fs::path& prefix,
                     const InterpreterOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(LeaveSigintAlone());
  NDBRIDGE_RETURN_IF_ERROR(options.output ? CaptureOutput(options.output)
                                          : OrderOutputAfterHosts());
  // Up to 3.12, whichever thread imports this first becomes the main one.
  NDBRIDGE_RETURN_IF_ERROR(
      Checked(PyImport_ImportModule("threading")).status());
  NDBRIDGE_RETURN_IF_ERROR(AcceptSignalHandlers(options.signal_handlers));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef actual,
                            ImportAttribute("sys", "prefix"));
  if (std::error_code error;
      !prefix.empty() &&
      !fs::equivalent(prefix, PathOf(Str(actual.get())), error)) {
    return RuntimeError("Python started in '", Str(actual.get()), "', not in '",
                        TextOf(prefix), "'; check PYTHONHOME and pyvenv.cfg");
  }
  NDBRIDGE_RETURN_IF_ERROR(run_path_py.Call("lend_run_path", nullptr).status());
  const absl::StatusOr<PyRef> problem =
      startup_py.Call("numpy_problem", "i", options.home.empty() ? 0 : 1);
  if (!problem.ok()) {
    return RuntimeError("the NumPy in '", Str(actual.get()),
                        "' cannot be imported:\n",
                        TracebackText(problem.status()));
  }
  const std::string text = Str(problem->get());
  return text.empty() ? absl::OkStatus() : RuntimeError(text);
}

absl::Status StartThreadsAsPythonDoes() {
  static PyMethodDef is_hosts = {"is_hosts_thread",
                                 [](PyObject*, PyObject*) {
                                   return PyBool_FromLong(HasKeptThreadState());
                                 },
                                 METH_NOARGS, nullptr};
  static constinit std::atomic<bool> done = false;
  if (done) return absl::OkStatus();
  NDBRIDGE_RETURN_IF_ERROR(startup_py
                               .Call("inherit_as_from_main", "N",
                                     PyCFunction_New(&is_hosts, nullptr))
                               .status());
  done = true;
  return absl::OkStatus();
}

// If this code is the package's, which a host's loader has opened, makes that
// the package that scripts import.
absl::Status PinPackage() {
  const std::string file = TextOf(LibraryFileOf(&startup_py));
  return startup_py.Call("pin_package", "y", file.c_str()).status();
}

// Puts `folder` first on sys.path, unless it is there.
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

}  // namespace

absl::Status StartPython(const InterpreterOptions& options) {
  NDBRIDGE_ASSIGN_OR_RETURN(const ChosenPython python,
                            ChooseHostedPython(options));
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
  // Before Python starts, which notes how each signal is handled.
  if (options.ignore_sigpipe) IgnoreSignalsOfWrites();
  NDBRIDGE_RETURN_IF_ERROR(
      InitializeFor(python.prefix, python.executable, options));
  absl::Status status = Prepare(python.prefix, options);
  if (!status.ok()) {
    // The exception must not outlive its interpreter.
    status = absl::Status(status.code(), status.message());
    Py_FinalizeEx();
  }
  return status;
}

absl::Status JoinPython(const InterpreterOptions& options) {
  NDBRIDGE_RETURN_IF_ERROR(PinPackage());
  NDBRIDGE_RETURN_IF_ERROR(Initialize());
  for (size_t i = options.module_paths.size(); i-- > 0;) {
    NDBRIDGE_RETURN_IF_ERROR(AddModulePath(options.module_paths[i]));
  }
  NDBRIDGE_RETURN_IF_ERROR(StartThreadsAsPythonDoes());
  return OpenGateToHost(options.shutdown_limit);
}

}  // namespace ndbridge::inline v1::internal
