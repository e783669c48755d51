// Running Python in child processes, so that a script's crash or hang cannot
// take the host down. Link ndbridge::worker, which needs no libpython.
//
// A worker guards against accidents. It is not a sandbox, because it has all
// the rights of the host.

#ifndef NDBRIDGE_EMBED_WORKER_H_
#define NDBRIDGE_EMBED_WORKER_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/embed/function.h"  // IWYU pragma: export
#include "ndbridge/embed/object.h"    // IWYU pragma: export
#include "ndbridge/embed/script.h"    // IWYU pragma: export

namespace ndbridge::inline v1 {
namespace internal {
class ProcessPool;
}  // namespace internal

// Options of Worker::Start and WorkerPool::Start. This is a plain value. On
// Windows its strings are UTF-8.
struct WorkerOptions {
  // The folder of a virtual environment or a conda environment that has the
  // ndbridge package, with any supported version of Python. If this is empty,
  // the variable VIRTUAL_ENV is used, and without that, the Python that the
  // program was built with.
  std::string virtual_env = {};
  // The Python program to run, as a path or as a name on PATH. Set it instead
  // of `virtual_env`.
  std::string python = {};
  // These three mean what they do in InterpreterOptions.
  std::vector<std::string> module_paths = {};
  bool isolated = false;
  std::vector<std::string> argv = {};
  // Environment variables for the worker, on top of those that the host has
  // when it calls Start.
  std::map<std::string, std::string> environment = {};
  // How many calls may wait in the queue. Any further call fails at once with
  // ResourceExhausted.
  int max_queued = 256;
  // How long a call that was interrupted may take to stop. Then the process is
  // killed, and its Objects are lost. The caller waits for that only if this is
  // 50 ms or less.
  std::chrono::milliseconds grace = std::chrono::seconds(3);
  // How long Python may take to start. After a restart, this also limits the
  // loading of each Script and Function.
  std::chrono::milliseconds start_limit = std::chrono::minutes(2);
  // How long Shutdown waits for the call in progress, and for Python to exit.
  std::chrono::milliseconds shutdown_limit = std::chrono::seconds(30);
};

// Keeps Python running in one child process, and restarts the process whenever
// it ends. A Worker runs one call at a time, and queues the others. It is
// thread-safe, except for moving and destroying it.
//
// A Worker's Functions, Objects and Scripts work like those of this process,
// and may outlive the Worker.
//
// At its deadline or cancellation a call is interrupted, and fails within 50 ms
// whatever the process does. The worker keeps its Objects, unless the call is
// still running after `grace`. Until it has stopped, it can write to the shared
// tensors that it was given, so any call that passes those waits for it.
//
// Whenever the process ends, all its Objects are lost. The new process loads
// the Functions and Scripts that you still hold, from the sources that were
// last accepted, whatever is on disk by then.
//
// Besides the script's own errors, a call can fail with:
//
//   Unavailable         The process ended during the call. The message says
//                       how, and includes the end of its error output.
//   DeadlineExceeded    The call passed its deadline.
//   Cancelled           The call was cancelled. For both of these errors, the
//                       message says where the script was, or that it has not
//                       stopped yet.
//   ResourceExhausted   The queue is full, or shared memory has run out.
//   DataLoss            The reply was malformed, and the worker was killed.
//   FailedPrecondition  The Object is lost, the worker has been shut down, or
//                       this is a forked child of the host.
//
// While restarts keep failing, calls fail with the error of the last attempt.
class Worker {
 public:
  // Starts the process, and returns when Python is ready. Fails with
  // InvalidArgument or NotFound for a wrong option, with Unavailable if Python
  // exits while it starts, and with DeadlineExceeded after `start_limit`.
  static absl::StatusOr<Worker> Start(const WorkerOptions& options = {});

  Worker(Worker&&) noexcept = default;
  Worker& operator=(Worker&&) = delete;
  ~Worker();  // Calls Shutdown.

  // These do what Function::FromModule, Function::FromScript and Script::Load
  // do, but in the worker's process.
  absl::StatusOr<Function> FunctionFromModule(const std::string& module,
                                              const std::string& name) const;
  absl::StatusOr<Function> FunctionFromScript(const std::string& path,
                                              const std::string& name) const;
  absl::StatusOr<Script> LoadScript(const std::string& path,
                                    const CallOptions& options = {}) const;

  // These do what Object::Import and Object::FromBytes do, but in the worker's
  // process.
  absl::StatusOr<Object> Import(const std::string& module) const;
  absl::StatusOr<Object> ObjectFromBytes(std::string_view bytes) const;

  // The operating system's ID of the process, or 0 while there is no process.
  int64_t process_id() const;

  // Fails the calls that have not begun, waits for the call in progress, and
  // lets Python exit. If that takes longer than `shutdown_limit`, Shutdown
  // kills the process and fails with DeadlineExceeded.
  absl::Status Shutdown();

 private:
  friend class WorkerPool;

  Worker(std::shared_ptr<internal::ProcessPool> pool, int slot);

  std::shared_ptr<internal::ProcessPool> pool_;
  int slot_;
};

// Several workers that take calls from one queue. What the comment on Worker
// says about threads, restarts and errors applies here too.
class WorkerPool {
 public:
  // Starts `size` workers, from 1 to 1024. Fails as Worker::Start does.
  static absl::StatusOr<WorkerPool> Start(int size,
                                          const WorkerOptions& options = {});

  // These load the same code in every worker. Each call then goes to any worker
  // that is free. Script::Reload takes effect in all workers at one moment, or
  // fails and changes none. Script::Module returns the first worker's module.
  absl::StatusOr<Function> FunctionFromModule(const std::string& module,
                                              const std::string& name) const {
    return all_.FunctionFromModule(module, name);
  }
  absl::StatusOr<Function> FunctionFromScript(const std::string& path,
                                              const std::string& name) const {
    return all_.FunctionFromScript(path, name);
  }
  absl::StatusOr<Script> LoadScript(const std::string& path,
                                    const CallOptions& options = {}) const {
    return all_.LoadScript(path, options);
  }

  // The individual workers, which the pool owns. An Object lives in one
  // process, so choose one of these workers to make it.
  absl::Span<const Worker> workers() const { return each_; }

  // Shuts down all the workers, as Worker::Shutdown does.
  absl::Status Shutdown() { return all_.Shutdown(); }

 private:
  explicit WorkerPool(Worker all) : all_(std::move(all)) {}

  Worker all_;
  std::vector<Worker> each_;
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_EMBED_WORKER_H_
