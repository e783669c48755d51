// Running Python inside a C++ program, which is called the host. To use the
// headers under embed/, you need neither the GIL nor Python's headers.

#ifndef NDBRIDGE_EMBED_INTERPRETER_H_
#define NDBRIDGE_EMBED_INTERPRETER_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/embed/function.h"  // IWYU pragma: export

namespace ndbridge::inline v1 {
namespace internal {
class MainThread;
}  // namespace internal

// What happens when a script or a library calls `signal.signal`.
enum class SignalHandlers : uint8_t {
  // The call raises a ValueError that names this option.
  kRefuse,
  // The call succeeds but does nothing, so the host keeps its signal handlers.
  // Setting a timer whose signal would then end the host raises RuntimeError.
  kIgnore,
  // The call installs the handler, in place of the host's.
  kInstall,
};

// Options of Interpreter::Start. On Windows, paths and arguments are UTF-8.
struct InterpreterOptions {
  // The folder of a virtual environment or a conda environment. If this is
  // empty, the variable VIRTUAL_ENV is used, and without that, the Python that
  // the program was built with.
  std::string virtual_env = {};
  // Folders to search for modules, before those of the environment.
  std::vector<std::string> module_paths = {};
  // How long Shutdown waits for the calls in progress, and then for the
  // scripts' non-daemon threads and exit handlers.
  std::chrono::milliseconds shutdown_limit = std::chrono::seconds(30);
  // The folder of a complete Python that you ship with the program. It is used
  // instead of `virtual_env` and VIRTUAL_ENV. A relative path starts at the
  // program's own folder.
  std::string home = {};
  // Ignores VIRTUAL_ENV, PYTHONPATH, PYTHONHOME and Python's other environment
  // variables, as well as the user's own site-packages.
  bool isolated = false;
  // The value of `sys.argv`.
  std::vector<std::string> argv = {};
  // If set, this function replaces `sys.stdout` and `sys.stderr` until Shutdown
  // returns.
  OutputFunction output = {};
  // Ignores SIGPIPE and SIGXFSZ in the whole process, as the `python` program
  // does, unless the host has a handler for them. A write that fails then gives
  // an error. Turn this off for a program that should end when its output is
  // closed, as a filter does.
  bool ignore_sigpipe = true;
  SignalHandlers signal_handlers = SignalHandlers::kRefuse;
  // The Python program whose environment to use, as a path or as a name on
  // PATH. Set it instead of `virtual_env` or `home`. Start may run it once, to
  // learn what it stands for.
  std::string python = {};
};

// Keeps Python running for as long as this object lives. It is
// thread-compatible, and may be shut down or destroyed on any thread. Tensors
// and Functions may outlive it.
class Interpreter {
 public:
  // Starts Python and imports NumPy, without changing the process's locale. If
  // Python is already running, Start attaches to it instead. Only
  // `module_paths` and `shutdown_limit` then apply, and whoever started Python
  // is responsible for ending it.
  //
  // Fails for a wrong path, or for an environment of any Python but the build
  // whose library the program has loaded. After those errors you may try again.
  // A failure because NumPy is missing, or because Python has already ended, is
  // permanent. Also fails in a sub-interpreter.
  static absl::StatusOr<Interpreter> Start(
      const InterpreterOptions& options = {});

  Interpreter(Interpreter&&) noexcept;
  Interpreter& operator=(Interpreter&&) = delete;
  // Calls Shutdown, unless an earlier Shutdown has timed out. If this one times
  // out, it prints the error.
  ~Interpreter();

  // Makes `import name` give a module with these functions, which Python then
  // owns. Like a built-in module, it hides any file of that name. May be called
  // on any thread. Fails if a module called `name` has already been imported or
  // added, if a function's name contains a NUL, or after Shutdown.
  absl::Status AddModule(const std::string& name,
                         std::map<std::string, HostFunction> functions) const;

  // Refuses new calls, waits for the calls in progress, and ends Python as the
  // `python` program does: it waits for non-daemon threads, and then runs the
  // exit handlers. It does nothing if this Interpreter only attached to Python,
  // if Python has already ended, or in a forked child.
  //
  // GUI objects and SQLite connections work only on the thread that made them.
  // If scripts have any, and this thread has called Python, the exit handlers
  // run on this thread, and so without a limit.
  //
  // Fails if it is called from inside a call into Python. Fails with
  // DeadlineExceeded if it takes longer than `shutdown_limit`. Python is then
  // left running, and you may call Shutdown again to go on waiting.
  absl::Status Shutdown();

 private:
  explicit Interpreter(std::shared_ptr<internal::MainThread> main);

  std::shared_ptr<internal::MainThread> main_;  // Null if attached, or ended.
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_EMBED_INTERPRETER_H_
