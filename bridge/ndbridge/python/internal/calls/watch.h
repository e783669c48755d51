// Deadlines and cancellation. A periodic task looks at the calls that have
// limits, and has each that has reached one interrupted where safe_points.py
// allows. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CALLS_WATCH_H_
#define NDBRIDGE_PYTHON_INTERNAL_CALLS_WATCH_H_

#include <Python.h>

#include <atomic>
#include <chrono>

#include "absl/status/status.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/core/internal/limits.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/internal/calls/interruption.h"

namespace ndbridge::inline v1::internal {

// How many watches all threads have started and not ended.
NDBRIDGE_HIDDEN extern std::atomic<int> started_watches;

// Whether this thread is inside a watch.
bool IsWatched();

// The innermost call of this thread that is to be interrupted, or null.
WatchedCall* OwnLateCall();

// The error for a limit that one of this thread's watches has reached, or OK.
absl::Status CheckWatches();

// For a host function that has failed with `status`. If that is for a limit
// that this thread has reached, it gives the error that raises the watch's
// exception.
absl::Status AsInterruption(const absl::Status& status);

// For native code that Python has called, and that is free to fail. Gives the
// error that raises the watch's exception if a limit has been reached, and the
// callers are neither cleaning up nor importing. Otherwise gives OK.
absl::Status CheckSafeInterruption();

// Holds this thread to `options` from Start until its own end. Watches may be
// nested.
class Watch {
 public:
  explicit Watch(const CallOptions& options) : options_(options) {}
  Watch(const Watch&) = delete;
  ~Watch() {
    if (started_) End();
  }

  // The thread is left alone for the first `patience`. Fails if there is no
  // memory or no thread for it.
  absl::Status Start(std::chrono::milliseconds patience = {});

 private:
  friend class Uninterrupted;
  friend class Watchdog;
  friend absl::Status CheckWatches();
  friend WatchedCall* OwnLateCall();

  bool IsLate() const;
  void End();

  const CallOptions& options_;
  bool started_ = false;
  // Start sets the rest.
  Watch* outer_;  // On the same thread.
  int pauses_;    // Only that thread uses it.
  CallOptions::Clock::time_point quiet_until_;
  // The watchdog's mutex guards these.
  WatchedCall call_;
  Watch* next_;
  int looks_;
  CallOptions::Clock::time_point next_look_;
};

// Keeps this thread's watches from raising while it lives. It is for code of
// others that we run for our own ends, such as finalizers.
class Uninterrupted {
 public:
  Uninterrupted();
  Uninterrupted(const Uninterrupted&) = delete;
  ~Uninterrupted();

 private:
  Watch* paused_;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CALLS_WATCH_H_
