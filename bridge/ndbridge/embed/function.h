// Calling Python functions from any thread of a host, which is a C++ program
// that runs Python.

#ifndef NDBRIDGE_EMBED_FUNCTION_H_
#define NDBRIDGE_EMBED_FUNCTION_H_

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/python_error.h"  // IWYU pragma: export
#include "ndbridge/core/value.h"

namespace ndbridge::inline v1 {
namespace internal {
class CallState;
class FunctionRep;
struct RepAccess;
}  // namespace internal

// A C++ function that scripts can call. It runs without the GIL, and possibly
// on several threads at once. A returned error or a thrown C++ exception
// becomes a Python exception.
using HostFunction =
    std::function<absl::StatusOr<Value>(const Tuple& arguments)>;

enum class OutputStream : uint8_t { kStdout, kStderr };

// Receives what Python writes to `sys.stdout` and `sys.stderr`, as UTF-8. Each
// call gets the text of one write, which need not be a whole line, and which is
// valid only during the call. The function runs without the GIL, on the thread
// that wrote, and on only one thread at a time. A C++ exception that it throws
// becomes a Python exception.
using OutputFunction =
    std::function<void(OutputStream stream, std::string_view text)>;

// A shared reference to a call that has been started. Any thread may copy, use
// or destroy it. Destroying it leaves the call running.
class PendingCall {
 public:
  // Whether Await would return at once.
  bool done() const;

  // Waits until the call has ended and `on_done` has returned, and returns the
  // result. If a limit in `options` is reached first, Await cancels the call
  // and fails. Fails with FailedPrecondition in a forked child.
  absl::StatusOr<Value> Await(const CallOptions& options = {}) const;

  // Stops the call, as a Cancellation does. It does not wait.
  void Cancel() const;

 private:
  friend class Function;

  explicit PendingCall(std::shared_ptr<internal::CallState> state)
      : state_(std::move(state)) {}

  std::shared_ptr<internal::CallState> state_;
};

// A shared reference to a Python callable, whose arguments and result are
// Values. Any thread may copy, call or destroy a Function, with or without the
// GIL, and before or after Python exits.
//
// A thread gets a Python thread state at its first call, and takes the GIL once
// more as it ends, to free that state. So do not join such a thread while you
// hold the GIL.
//
// Every method fails with FailedPrecondition unless an Interpreter is running.
// A Function from a Worker needs no Interpreter, but can also fail as worker.h
// describes.
//
// A Python exception, even SystemExit, becomes a status with the traceback in
// its message. IsPythonError tests the exception's class. To show the error,
// print status.message(), because streaming the status itself also prints its
// binary payloads.
class Function {
  using Deadline = CallOptions::Clock::time_point;

 public:
  // Imports `module`, and returns its callable `name`. `name` may be a dotted
  // path, such as "model.predict".
  static absl::StatusOr<Function> FromModule(const std::string& module,
                                             const std::string& name);

  // Returns the callable `name` of the script at `path`. Only the first call
  // for a script runs the file, so all Functions from one script share its
  // globals. While a script loads, only the calls for that script wait.
  //
  // The script imports the modules in its own folder in preference to others of
  // the same name, as it would under `python script.py`, and never those of
  // another script's folder. Also fails with NotFound if there is no such file,
  // and if `path` contains a NUL.
  static absl::StatusOr<Function> FromScript(const std::string& path,
                                             const std::string& name);

  // Calls the function. A tensor arrives in Python as a NumPy view, or as an
  // `ndbridge.Tensor` if it has a scale or the CPU cannot read it. Returned
  // arrays of any framework come back without a copy. If the function is an
  // `async def`, Call awaits it as Object::Await does. Also fails as
  // ValueToPython and ValueFromPython do.
  absl::StatusOr<Value> Call(absl::Span<const Value> arguments) const;

  // Like Call, but with a deadline or a cancellation. A late call that cannot
  // be interrupted safely is left to end on another thread, and holds its
  // arguments until then. See CallOptions::same_thread.
  absl::StatusOr<Value> CallWith(absl::Span<const Value> arguments,
                                 const CallOptions& options) const;

  // Starts the call, and returns without waiting for it. The call holds its
  // arguments and this Function until it ends. Fails at once with
  // ResourceExhausted if the queue is full.
  absl::StatusOr<PendingCall> Start(
      absl::Span<const Value> arguments,
      Deadline deadline = (Deadline::max)()) const {
    return Start(arguments, nullptr, deadline);
  }

  // The same, and unless Start fails or `on_done` is empty, a thread of
  // ndbridge's calls `on_done` once with the result, without the GIL. That may
  // start other calls, or wait for them.
  absl::StatusOr<PendingCall> Start(
      absl::Span<const Value> arguments,
      std::function<void(const absl::StatusOr<Value>& result)> on_done,
      Deadline deadline = (Deadline::max)()) const;

  // Converts each argument to a Value, and passes them to Call.
  template <class... Arguments>
  absl::StatusOr<Value> operator()(Arguments&&... arguments) const {
    return internal::CatchNoMemory([&]() -> absl::StatusOr<Value> {
      const std::array<Value, sizeof...(Arguments)> values = {
          Value(std::forward<Arguments>(arguments))...};
      return Call(values);
    });
  }

 private:
  friend struct internal::RepAccess;

  explicit Function(std::shared_ptr<internal::FunctionRep> rep)
      : rep_(std::move(rep)) {}

  std::shared_ptr<internal::FunctionRep> rep_;
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_EMBED_FUNCTION_H_
