// A part of ndb/host.h: starting Python, in this process or in workers.

#ifndef NDBRIDGE_NDB_HOST_PYTHON_H_
#define NDBRIDGE_NDB_HOST_PYTHON_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "ndbridge/ndb/call_options.h"
#include "ndbridge/ndb/host/function.h"
#include "ndbridge/ndb/host/host_function.h"
#include "ndbridge/ndb/host/object.h"
#include "ndbridge/ndb/host/options.h"
#include "ndbridge/ndb/host/value.h"
#include "ndbridge/ndb/internal/host_table.h"
#include "ndbridge/ndb/result.h"

NDBRIDGE_BEGIN_NAMESPACE

// Finds a Python and opens its ndbridge package, without starting it. Each
// Start does this for you. Call it yourself to make tensors before that, or in
// a shared library of your host that starts no Python itself. Only the first
// success in a process chooses the Python. Any thread may call it. A failure
// says what to do, and you may try again.
inline Error LoadHost() { return internal::LoadHost(nullptr); }
inline Error LoadHost(const PythonOptions& options) {
  return internal::OptionsForTable(options).Load();
}

// Returns the ndb_code of `error`, which tells more failures apart than its
// kind does. Any thread may call it.
inline int32_t CodeOf(const Error& error) {
  if (error.ok()) return NDB_CODE_OK;
  const ndb_host_api* host = internal::Host();
  const ndb_error* own =
      host != nullptr ? internal::ErrorAccess::BorrowFor(host->api, error)
                      : nullptr;
  return own != nullptr ? host->error_code(own) : NDB_CODE_FAILED_PRECONDITION;
}

// What an Interpreter, a Worker and a WorkerPool have in common, so that the
// rest of a host need not know which it has. Python runs for as long as this
// object lives, and all that it returns may outlive it. It is thread-safe,
// except for moving and destroying it.
class Python {
 public:
  // Takes over the reference `handle`, which came from `host`.
  Python(const ndb_host_api* host, ndb_handle* handle)
      : handle_(host, handle) {}
  Python(Python&&) = default;
  Python& operator=(Python&&) = default;

  // Runs the file at `path`. Each LoadScript runs it again, with globals of its
  // own.
  Result<Script> LoadScript(internal::CText path,
                            const CallOptions& options = {}) const {
    const ndb_call_options limits = internal::ForTable(options);
    return Make<Script>(&ndb_host_api::load_script, path.get(), &limits);
  }

  // These return the callable `name` of a module, or of a file that is run only
  // once. `name` may be a dotted path. Such a file keeps its code even when a
  // worker restarts, so use LoadScript for one that you will edit.
  Result<Function> FunctionFromModule(internal::CText module,
                                      internal::CText name) const {
    return Make<Function>(&ndb_host_api::function_from_module, module.get(),
                          name.get());
  }
  Result<Function> FunctionFromScript(internal::CText path,
                                      internal::CText name) const {
    return Make<Function>(&ndb_host_api::function_from_script, path.get(),
                          name.get());
  }

  // These make an object. It lives in one process, so they fail for a pool of
  // several workers.
  Result<Object> Import(internal::CText module) const {
    return Make<Object>(&ndb_host_api::import_module, module.get());
  }
  Result<Object> ObjectFrom(const Value& value) const {
    return Make<Object>(&ndb_host_api::object_from_value, &value.get());
  }
  Result<Object> ObjectFromBytes(std::string_view bytes) const {
    return Make<Object>(&ndb_host_api::object_from_bytes, bytes.data(),
                        bytes.size());
  }

  // Makes `import module` give a module that has `function` under `name`:
  //
  //   python.Define("simulator", "push", Push, {"force", {"steps", 1}}, "...");
  //
  // The function may take bool, numbers, std::string, std::string_view, Array,
  // Tensor, Value, Tuple, List, Dict and, unless it is for workers, Object. A
  // script that passes something else gets a TypeError. The function returns
  // void, an Error, or anything that a Value can be made of, perhaps in a
  // Result. An Error or a C++ exception becomes a Python exception.
  //
  // Python owns `function`, and calls it without the GIL, possibly on several
  // threads at once. Define it before you load a script that imports it. Define
  // fails unless each parameter has one name, and each default fits its type.
  template <class Callable>
  Error Define(internal::CText module, internal::CText name, Callable function,
               Parameters parameters = {}, const char* doc = "") const {
    return internal::HostFunction<Callable>::Describe(
        host(), std::move(function), name.get(), parameters, doc,
        [&](const ndb_host_function* c) {
          return host()->define(get(), module.get(), c);
        });
  }

  // Refuses new calls, waits for those in progress, and ends Python as the
  // `python` program does. It fails if that takes longer than `shutdown_limit`.
  // The destructor calls it too. If scripts have a window or a SQLite
  // connection, and this thread has called Python, the exit handlers run on
  // this thread, and so without a limit.
  Error Shutdown() const { return Call(&ndb_host_api::shutdown); }

  // For calling the C table directly. `get()` is a borrowed reference.
  const ndb_host_api* host() const { return handle_.host(); }
  ndb_handle* get() const { return handle_.get(); }

 protected:
  template <class Entry, class... Given>
  Error Call(Entry ndb_host_api::* entry, Given... given) const {
    return internal::CallHost(host(), entry, get(), given...);
  }
  template <class Owner, class Entry, class... Given>
  Result<Owner> Make(Entry ndb_host_api::* entry, Given... given) const {
    return internal::MakeByHost<Owner>(host(), entry, get(), given...);
  }

  template <class Owner, class Entry, class... Given>
  static Result<Owner> StartBy(Entry ndb_host_api::* entry, std::nullptr_t,
                               Given... given) {
    if (Error error = LoadHost(); !error.ok()) return error;
    return internal::MakeByHost<Owner>(internal::Host(), entry, nullptr,
                                       given...);
  }
  template <class Owner, class Entry, class... Given>
  static Result<Owner> StartBy(Entry ndb_host_api::* entry,
                               const PythonOptions& options, Given... given) {
    internal::OptionsForTable c(options);
    if (Error error = c.Load(); !error.ok()) return error;
    return internal::MakeByHost<Owner>(internal::Host(), entry, c.Give(),
                                       given...);
  }

 private:
  internal::HostHandle handle_;
};

// Python in this process.
class Interpreter : public Python {
 public:
  using Python::Python;

  // Starts Python, or attaches to one that is running. A failure says what to
  // do. Python cannot be started again once it has ended.
  static Result<Interpreter> Start() {
    return StartBy<Interpreter>(&ndb_host_api::start, nullptr);
  }
  static Result<Interpreter> Start(const PythonOptions& options) {
    return StartBy<Interpreter>(&ndb_host_api::start, options);
  }
};

// The state of some workers at one moment. This is a plain value.
// ndb_worker_health in host.h describes each field.
struct WorkerHealth {
  int64_t size = 0;
  int64_t ready = 0;
  int64_t running = 0;
  int64_t queued = 0;
  int64_t calls = 0;
  int64_t restarts = 0;
  int64_t replaced = 0;
  Error last_failure = {};
};

namespace internal {

// What a Worker and a WorkerPool have in common.
class Workers : public Python {
 public:
  using Python::Python;

  // It is all zeros if this object has been moved from.
  WorkerHealth health() const {
    ndb_worker_health c = {};
    c.struct_size = sizeof c;
    static_cast<void>(Call(&ndb_host_api::health, &c));
    return {
        c.size,
        c.ready,
        c.running,
        c.queued,
        c.calls,
        c.restarts,
        c.replaced,
        {c.last_failure != nullptr ? host()->api : nullptr, c.last_failure}};
  }

  // Refuses new calls until Resume, and waits until the calls that are queued
  // or in progress have ended. These two and Shutdown fail for one worker of a
  // pool.
  Error Drain(const CallOptions& options = {}) const {
    const ndb_call_options limits = ForTable(options);
    return Call(&ndb_host_api::drain, &limits);
  }
  Error Resume() const { return Call(&ndb_host_api::resume); }
};

}  // namespace internal

// Python in a child process, which is restarted whenever it ends, so that a
// script's crash or hang cannot take the host down. It is not a sandbox.
// docs/workers.md lists the ways in which a call can fail.
class Worker : public internal::Workers {
 public:
  using Workers::Workers;

  // Starts the process, and returns when Python is ready. It fails for a wrong
  // option, if Python exits meanwhile, or after `start_limit`.
  static Result<Worker> Start() {
    return StartBy<Worker>(&ndb_host_api::start_workers, nullptr, 1);
  }
  static Result<Worker> Start(const PythonOptions& options) {
    return StartBy<Worker>(&ndb_host_api::start_workers, options, 1);
  }

  // The operating system's ID of the process, or 0 while there is no process.
  int64_t process_id() const {
    return get() != nullptr ? host()->process_id(get()) : 0;
  }
};

// Several workers that take calls from one queue. Each has every Script and
// Function that the pool has loaded.
class WorkerPool : public internal::Workers {
 public:
  using Workers::Workers;

  // Starts `size` workers, from 1 to 1024. It fails as Worker::Start does.
  static Result<WorkerPool> Start(int32_t size) {
    return StartBy<WorkerPool>(&ndb_host_api::start_workers, nullptr, size);
  }
  static Result<WorkerPool> Start(int32_t size, const PythonOptions& options) {
    return StartBy<WorkerPool>(&ndb_host_api::start_workers, options, size);
  }

  // One of the `health().size` workers, for making Objects. It keeps the pool
  // alive. It fails if the pool has no such worker.
  Result<Worker> worker(int32_t index) const {
    return Make<Worker>(&ndb_host_api::worker_at, index);
  }

  // Starts or ends workers until there are `size`. No call is lost. If a new
  // worker cannot start, this fails and the pool keeps its size.
  Error Resize(int32_t size, const CallOptions& options = {}) const {
    const ndb_call_options limits = internal::ForTable(options);
    return Call(&ndb_host_api::resize, size, &limits);
  }
};

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_HOST_PYTHON_H_
