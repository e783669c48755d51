// The gate between a host's threads and Python. It counts who is inside, so
// that Python ends only when nobody is, and nobody enters afterwards.

#ifndef NDBRIDGE_EMBED_INTERNAL_GATE_H_
#define NDBRIDGE_EMBED_INTERNAL_GATE_H_

#include <Python.h>

#include <chrono>
#include <cstdint>

#include "absl/status/status.h"

namespace ndbridge::inline v1::internal {

// Opens the gate, and makes Python's exit close it. Needs the GIL.
absl::Status OpenGate(std::chrono::milliseconds shutdown_limit);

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

// Counts this thread as inside while it lives, unless `status()` is an error. A
// thread that is inside already always gets through again.
class GateEntry {
 public:
  enum Direction : uint8_t { kToPython, kToHost };

  explicit GateEntry(Direction direction = kToPython);
  GateEntry(const GateEntry&) = delete;
  ~GateEntry();

  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

// A GateEntry, with the GIL unless `status()` is an error.
class InPython {
 public:
  InPython();
  ~InPython();

  const absl::Status& status() const { return status_; }

 private:
  GateEntry entry_;
  absl::Status status_;
  PyGILState_STATE gil_ = PyGILState_UNLOCKED;
};

// `status` with its Python exception's traceback in place of the exception,
// whose frames would keep the call's arguments alive. Needs the GIL.
absl::Status WithTraceback(const absl::Status& status);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_GATE_H_
