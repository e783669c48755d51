// A part of ndb/host.h: scripts, and calling their functions. Any thread may
// copy, use or destroy these classes, with or without the GIL, and before or
// after Python exits. A default-constructed or moved-from one is null, and
// using it is an error.

#ifndef NDBRIDGE_NDB_HOST_FUNCTION_H_
#define NDBRIDGE_NDB_HOST_FUNCTION_H_

#include <cstdint>
#include <cstdio>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/call_options.h"
#include "ndbridge/ndb/host/object.h"
#include "ndbridge/ndb/host/value.h"
#include "ndbridge/ndb/internal/catching.h"
#include "ndbridge/ndb/internal/host_table.h"
#include "ndbridge/ndb/result.h"

NDBRIDGE_BEGIN_NAMESPACE

// A counted reference to a call that has been started. Destroying it leaves the
// call running.
class PendingCall : public internal::HostHandle {
 public:
  using HostHandle::HostHandle;

  // Whether Await would return at once.
  bool done() const { return !*this || host()->call_is_done(get()) != 0; }

  // Waits until the call has ended and its `on_done` has returned, and returns
  // the result. At a limit in `options`, it cancels the call and fails.
  Result<Value> Await(const CallOptions& options = {}) const {
    const ndb_call_options limits = internal::ForTable(options);
    return internal::ValueByHost(host(), &ndb_host_api::await_call, get(),
                                 &limits);
  }

  // Stops the call, as a Cancellation does. It does not wait.
  void Cancel() const {
    static_cast<void>(
        internal::CallHost(host(), &ndb_host_api::cancel_call, get()));
  }
};

// A counted reference to a Python callable, whose arguments and result are
// Values that have no Objects in them. A tensor arrives in Python as a NumPy
// array, and a returned array of any framework comes back as a tensor. An
// `async def` is awaited. A Python exception, even SystemExit, becomes an Error
// whose message is the traceback.
//
// A thread takes the GIL once more as it ends, to free the Python thread state
// of its calls. So do not join such a thread while you hold the GIL.
class Function : public internal::HostHandle {
  using Deadline = CallOptions::Clock::time_point;

 public:
  using HostHandle::HostHandle;

  // Calls the function with arguments that Values can be made of.
  template <class... Given>
  Result<Value> operator()(const Given&... given) const {
    const ndb_value all[] = {internal::Borrow(given)..., {}};
    return internal::ValueByHost(host(), &ndb_host_api::call, get(), all,
                                 sizeof...(Given), nullptr);
  }

  // Calls the function with a deadline or a cancellation. A late call that
  // cannot be interrupted is left to end by itself, and holds its arguments
  // until then.
  Result<Value> CallWith(Arguments arguments,
                         const CallOptions& options) const {
    const ndb_call_options limits = internal::ForTable(options);
    const auto all = internal::ValueAccess::Join(arguments, {});
    return internal::ValueByHost(host(), &ndb_host_api::call, get(), all.data(),
                                 all.size(), &limits);
  }
  Result<Value> Call(Arguments arguments) const {
    return CallWith(arguments, {});
  }

  // Starts the call, and returns without waiting for it. The call holds its
  // arguments until it ends. It fails at once if the queue is full. In this
  // process, 32 threads run the plain functions, with one more for each thread
  // that is in Await.
  Result<PendingCall> Start(Arguments arguments,
                            Deadline deadline = (Deadline::max)()) const {
    return StartWith(arguments, deadline, nullptr, nullptr);
  }

  // The same, and unless Start fails, a thread of ndbridge's calls `on_done`
  // once with the call's Result<Value>. That may start other calls, or wait.
  template <
      class OnDone,
      std::enable_if_t<std::is_invocable_v<OnDone&, Result<Value>>, int> = 0>
  Result<PendingCall> Start(Arguments arguments, OnDone on_done,
                            Deadline deadline = (Deadline::max)()) const {
    struct Kept {
      const ndb_api* api;
      OnDone on_done;
    };
    const auto report = [](void* context, const ndb_error* error,
                           const ndb_value* value) {
      auto* kept = static_cast<Kept*>(context);
      const Error thrown = internal::CatchAll([&] {
        kept->on_done(
            error != nullptr
                ? Result<Value>(Error(kept->api, kept->api->error_copy(error)))
                : Result<Value>(internal::ValueAccess::Of(*value)));
        return Error();
      });
      if (!thrown.ok())
        std::fprintf(stderr, "ndbridge: on_done threw: %s\n", thrown.message());
      delete kept;
    };
    if (host() == nullptr) return internal::NotImported();
    auto* kept = new Kept{host()->api, std::move(on_done)};
    Result<PendingCall> call = StartWith(arguments, deadline, report, kept);
    if (!call) delete kept;
    return call;
  }

 private:
  Result<PendingCall> StartWith(Arguments arguments, Deadline deadline,
                                void (*on_done)(void*, const ndb_error*,
                                                const ndb_value*),
                                void* context) const {
    const auto all = internal::ValueAccess::Join(arguments, {});
    return internal::MakeByHost<PendingCall>(
        host(), &ndb_host_api::start_call, get(), all.data(), all.size(),
        on_done, context, internal::ForTable({deadline}).timeout_ns);
  }
};

// A counted reference to a loaded Python file, which has its own copy of the
// modules in its folder.
class Script : public internal::HostHandle {
 public:
  using HostHandle::HostHandle;

  // Runs the file and the modules in its folder again, as they now are on disk,
  // and sends later calls to the new version. Calls in progress and existing
  // Objects keep the version that they came from. If Reload fails, the old
  // version stays in use. It also fails if the new version lacks a function
  // that GetFunction has returned.
  Error Reload(const CallOptions& options = {}) const {
    const ndb_call_options limits = internal::ForTable(options);
    return internal::CallHost(host(), &ndb_host_api::reload, get(), &limits);
  }

  // Returns the module object of the current version.
  Result<Object> Module() const {
    return internal::MakeByHost<Object>(host(), &ndb_host_api::script_module,
                                        get());
  }

  // Returns a Function that always calls `name` in the current version, and
  // that keeps the script loaded. `name` may be a dotted path.
  Result<Function> GetFunction(internal::CText name) const {
    return internal::MakeByHost<Function>(host(), &ndb_host_api::get_function,
                                          get(), name.get());
  }
};

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_HOST_FUNCTION_H_
