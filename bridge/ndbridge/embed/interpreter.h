// Hosting Python. Nothing under embed/ needs the GIL, or Python's headers.

#ifndef NDBRIDGE_EMBED_INTERPRETER_H_
#define NDBRIDGE_EMBED_INTERPRETER_H_

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/value.h"

namespace ndbridge::inline v1 {
namespace internal {
class MainThread;
}  // namespace internal

// On Windows, paths are UTF-8.
struct InterpreterOptions {
  // A virtual environment, or a conda one. If empty: VIRTUAL_ENV, and without
  // that, the Python that the program was built with.
  std::string virtual_env = {};
  // Searched for modules before the environment's own.
  std::vector<std::string> module_paths = {};
  // How long the shutdown waits for calls in flight, and then for the scripts'
  // threads and exit handlers.
  std::chrono::milliseconds shutdown_limit = std::chrono::seconds(30);
};

// What scripts can call. It runs without the GIL, on the script's thread, and
// on several at once. An error or a C++ exception becomes a Python exception.
using HostFunction =
    std::function<absl::StatusOr<Value>(const Tuple& arguments)>;

// Keeps Python running. Thread-compatible, and may end on any thread. Tensors
// and Functions may outlive it.
class Interpreter {
 public:
  // Starts Python, with NumPy, and leaves signal handlers and the locale alone.
  // If Python is running already, attaches to it: `virtual_env` is then
  // ignored, and whoever started it ends it.
  //
  // Fails, and may be tried again, for a wrong path or another version of
  // Python. Fails for good without NumPy, and once Python has ended. Fails in a
  // sub-interpreter.
  static absl::StatusOr<Interpreter> Start(
      const InterpreterOptions& options = {});

  Interpreter(Interpreter&&) noexcept;
  Interpreter& operator=(Interpreter&&) = delete;
  ~Interpreter();  // Calls Shutdown, unless that has timed out.

  // Makes `import name` give a module of these functions, which Python then
  // owns. Like a built-in module, it hides a file of that name. Any thread.
  // Fails if that name has been imported or added, for a NUL in a function's
  // name, or after the shutdown.
  absl::Status AddModule(const std::string& name,
                         std::map<std::string, HostFunction> functions) const;

  // Refuses new calls, waits for those in flight, and ends Python. Does nothing
  // if attached, once Python has ended, or in a forked child. Fails inside a
  // call, and with DeadlineExceeded past `shutdown_limit`. Python is then left
  // running, and another Shutdown waits for it again.
  absl::Status Shutdown();

 private:
  explicit Interpreter(std::shared_ptr<internal::MainThread> main);

  std::shared_ptr<internal::MainThread> main_;  // Null if attached, or ended.
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_EMBED_INTERPRETER_H_
