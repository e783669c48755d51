// Running Python in child processes, so that a script's crash or hang cannot
// take the host down. Link ndbridge::worker, which needs no libpython.
//
// A worker guards against accidents. It is not a sandbox, because it has all
// the rights of the host.

#ifndef NDBRIDGE_EMBED_WORKER_H_
#define NDBRIDGE_EMBED_WORKER_H_

#include <chrono>
#include <cstddef>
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
struct Slots;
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
  // How long Shutdown waits for the calls in progress, and for Python to exit.
  // A process that is replaced or removed has as long to exit.
  std::chrono::milliseconds shutdown_limit = std::chrono::seconds(30);
  // More variables, on top of `environment`. Worker i of a pool gets item i,
  // modulo the number of items.
  std::vector<std::map<std::string, std::string>> environment_of_each = {};
  // How many calls of `async def` functions one worker may have in progress.
  // With that many, it takes no call of a Function until one has ended.
  int max_concurrent = 64;
  // A worker's process is replaced once it has served this many calls of
  // Functions, or once its own resident memory, without shared tensors, has
  // reached this many bytes. 0 is no limit. The process first finishes its
  // calls, and later ones wait in the queue. Its Objects are lost. A process
  // that starts with more than `max_memory` is replaced once it has grown by
  // half.
  int64_t max_calls = 0;
  int64_t max_memory = 0;
  // If set, this function gets what scripts write to `sys.stdout` and
  // `sys.stderr`.
  OutputFunction output = {};
};

// The state of some workers at one moment. It counts the calls of Functions and
// the operations on Objects. This is a plain value.
struct WorkerHealth {
  int size = 0;          // The workers that there should be.
  int ready = 0;         // Those whose process has started, and takes calls.
  int running = 0;       // The calls in progress.
  int queued = 0;        // The calls that wait for a worker.
  int64_t calls = 0;     // The calls that reached a worker and have ended.
  int64_t restarts = 0;  // The processes that ended unasked, or did not start.
  int64_t replaced = 0;  // Those that reached `max_calls` or `max_memory`.
  // How the last of `restarts` ended, or OK if there was none.
  absl::Status last_failure = {};
};

// Keeps Python running in one child process, and restarts the process whenever
// it ends. A Worker runs one call at a time, and queues the others, but a
// Function that is an `async def` lets the next call begin while it awaits. A
// Worker is thread-safe, except for moving and destroying it.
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
//                       how, and includes the end of its error output. Or Drain
//                       has been called.
//   DeadlineExceeded    The call passed its deadline.
//   Cancelled           The call was cancelled. For both of these errors, the
//                       message says where the script was, or that it has not
//                       stopped yet.
//   ResourceExhausted   The queue is full, or shared memory has run out.
//   DataLoss            The reply was malformed, and the worker was killed.
//   FailedPrecondition  The Object is lost, the worker has been shut down or
//                       removed, or this is a forked child of the host.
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
  // Calls Shutdown. In one of the worker's host functions, it does not wait.
  ~Worker();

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

  // Does what Interpreter::AddModule does, for this process and every later
  // one. The functions run in the host. One that would wait for a worker which
  // may be waiting for it, or for that worker's pool, gets FailedPrecondition.
  absl::Status AddModule(const std::string& name,
                         std::map<std::string, HostFunction> functions) const;

  // The operating system's ID of the process, or 0 while there is no process.
  int64_t process_id() const;

  // For a worker of a pool, it leaves out the calls that wait for any worker.
  // In a forked child, only `size` and `last_failure` are set.
  WorkerHealth health() const;

  // Makes new calls fail with Unavailable until Resume, and waits until those
  // that are queued or in progress have ended. It also waits for their
  // `on_done`, unless one of those calls it. Code can still be loaded. If Drain
  // fails at a limit, calls stay refused, and none is stopped.
  absl::Status Drain(const CallOptions& options = {});
  // Takes calls again. A Drain that is still waiting fails with Cancelled.
  void Resume();

  // Fails the calls that have not begun, waits for those in progress, and
  // lets Python exit. If that takes longer than `shutdown_limit`, Shutdown
  // kills the process and fails with DeadlineExceeded. Within that limit, it
  // also waits for `on_done` as Drain does. It waits for host functions however
  // long they take, so it fails with FailedPrecondition inside one.
  absl::Status Shutdown();

 private:
  friend class WorkerPool;
  friend struct internal::Slots;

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

  // These load the same code in every worker. Each call then goes to the least
  // busy of those that are free. Script::Reload takes effect in all workers at
  // one moment, or fails and changes none. Script::Module returns the first
  // worker's module.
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

  // These do what Worker's methods do, for all the workers.
  absl::Status AddModule(const std::string& name,
                         std::map<std::string, HostFunction> functions) const {
    return all_.AddModule(name, std::move(functions));
  }
  WorkerHealth health() const { return all_.health(); }
  absl::Status Drain(const CallOptions& options = {}) {
    return all_.Drain(options);
  }
  void Resume() { all_.Resume(); }

  // The individual workers, which the pool owns, and which stay valid for as
  // long as it lives. An Object lives in one process, so choose one of these
  // workers to make it. While Resize has removed a worker, its calls fail with
  // FailedPrecondition.
  absl::Span<const Worker> workers() const;
  // One of those. Fails with InvalidArgument if the pool has no such worker.
  absl::StatusOr<const Worker*> worker(int index) const;

  // Starts workers, or ends the last ones, until there are `size`. No call is
  // lost: a new worker loads all Functions and Scripts before it takes calls,
  // and a removed one first finishes its own. Resize waits for both.
  //
  // If a new worker fails to start or to load that code, or a limit is reached
  // before all are ready, Resize fails and the pool keeps its size. At a limit
  // while it shrinks, Resize fails, but the workers are removed all the same.
  absl::Status Resize(int size, const CallOptions& options = {});

  // Shuts down all the workers, as Worker::Shutdown does.
  absl::Status Shutdown() { return all_.Shutdown(); }

 private:
  friend struct internal::Slots;

  explicit WorkerPool(Worker all) : all_(std::move(all)) {}

  Worker all_;
  std::vector<Worker> each_;  // As many as a pool can ever have.
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_EMBED_WORKER_H_
