// What surrounds every call from native code into Python: the gate, the GIL,
// the call's limits, and the text of its error.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CALLS_CALL_H_
#define NDBRIDGE_PYTHON_INTERNAL_CALLS_CALL_H_

#include <Python.h>

#include <atomic>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/python/internal/calls/gate.h"
#include "ndbridge/python/internal/calls/watch.h"

namespace ndbridge::inline v1::internal {

inline constexpr CallOptions kNoLimits = {};

// Whether an exception keeps its traceback, whose frames keep the call's
// arguments alive for as long as the status lives.
enum class Frames : uint8_t {
  kKeep,
  kKeepForPython,  // Only if Python code on this thread may get it back.
  kDrop,
};

// The traceback of the exception that `status` keeps, or its message if there
// is none or Python cannot format it. It leaves out the frames of the import
// system, those of code that was compiled under a name that starts with
// "<ndbridge", and those of the standard library that such code has called.
// Needs the GIL.
std::string TracebackText(const absl::Status& status);

// What a call returns that has come to `status`: the error for a limit that it
// has reached, or else `status`. For a Python exception the message has the
// traceback. Needs the GIL.
absl::Status FinishCall(const absl::Status& status, Frames frames);

inline const absl::Status& StatusIn(const absl::Status& status) {
  return status;  // NOLINT(bugprone-return-const-ref-from-parameter)
}
template <class T>
const absl::Status& StatusIn(const absl::StatusOr<T>& result) {
  return result.status();
}

// Runs `steps`, which return a Status or a StatusOr, with the GIL and within
// `options`. Any thread, with or without the GIL.
template <class Steps>
auto CallPython(const CallOptions& options, Steps steps,
                Frames frames = Frames::kKeepForPython) -> decltype(steps()) {
  return CatchNoMemory([&]() -> decltype(steps()) {
    const InPython scope;
    if (!scope.status().ok()) [[unlikely]]
      return scope.status();
    Watch watch(options);
    if (HasLimits(options)) NDBRIDGE_RETURN_IF_ERROR(watch.Start());
    const bool watched = started_watches.load(std::memory_order_relaxed) != 0;
    if (watched) NDBRIDGE_RETURN_IF_ERROR(CheckWatches());
    auto result = steps();
    if (watched || !result.ok())
      NDBRIDGE_RETURN_IF_ERROR(FinishCall(StatusIn(result), frames));
    return result;
  });
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CALLS_CALL_H_
