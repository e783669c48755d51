// The gate between native threads and Python. It counts who is inside, so that
// Python ends only when nobody is, and nobody enters afterwards. Each binary
// has its own.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CALLS_GATE_H_
#define NDBRIDGE_PYTHON_INTERNAL_CALLS_GATE_H_

#include <Python.h>

#include <chrono>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace ndbridge::inline v1::internal {

// Opens the gate, and makes Python's exit close it once all the exit handlers
// have run. Needs the GIL, and Initialize.
absl::Status OpenGate();

// The same for a host, whose calls in flight the exit waits for this long, and
// before the decref cache is closed.
absl::Status OpenGateToHost(std::chrono::milliseconds shutdown_limit);

// Refuses the host's calls for good; Python's own exit refuses the scripts'.
// Returns whether the other threads left within the limit. Call it without the
// GIL.
bool CloseGateToHost();

// The error for a gate that was closed, or OK.
absl::Status CheckNotEnded();

// The error for a thread that is in a sub-interpreter, or OK.
absl::Status CheckMainInterpreter();

// Whether this thread is inside.
bool IsInsideGate();

// Whether this is a native thread that has called Python. Needs no GIL.
bool HasKeptThreadState();

// Counts this thread as inside while it lives, unless `status()` is an error. A
// thread that is inside already always gets through again.
class GateEntry {
 public:
  enum Purpose : uint8_t {
    kNewCall,
    // Work for what is running already, which goes on during a host's shutdown.
    kService,
  };

  explicit GateEntry(Purpose purpose = kNewCall);
  GateEntry(const GateEntry&) = delete;
  ~GateEntry();

  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

// Counts a new call as inside, whichever threads it is on, unless `status()` is
// an error. Thread-compatible.
class GateHold {
 public:
  GateHold();
  GateHold(const GateHold&) = delete;
  ~GateHold() {
    ReleaseAfter([] {});
  }

  const absl::Status& status() const { return status_; }

  // Calls `last`, which may itself close the gate without waiting for this.
  void ReleaseAfter(absl::FunctionRef<void()> last);

 private:
  absl::Status status_;
  int64_t process_ = 0;  // Where it counts, or 0.
};

// A GateEntry, with the GIL unless `status()` is an error.
class InPython {
 public:
  explicit InPython(GateEntry::Purpose purpose = GateEntry::kNewCall);
  ~InPython();

  const absl::Status& status() const { return status_; }

 private:
  GateEntry entry_;
  absl::Status status_;
  bool restored_ = false;  // Otherwise `gil_` says how to give the GIL back.
  PyGILState_STATE gil_ = PyGILState_UNLOCKED;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CALLS_GATE_H_
