#include "ndbridge/python/internal/calls/watch.h"

#include <Python.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <mutex>
#include <new>
#include <thread>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/platform/internal/process.h"
#include "ndbridge/platform/internal/static_mutex.h"
#include "ndbridge/platform/internal/threads.h"
#include "ndbridge/python/internal/calls/gate.h"
#include "ndbridge/python/internal/calls/interrupts.h"
#include "ndbridge/python/internal/release/gil.h"
#include "ndbridge/python/internal/release/objects.h"

namespace ndbridge::inline v1::internal {

constinit std::atomic<int> started_watches = 0;

namespace {

using WatchClock = CallOptions::Clock;

constinit thread_local Watch* innermost_watch = nullptr;
constinit std::atomic<PyObject*> interruption = nullptr;  // Never freed.

WatchClock::rep TicksAfter(WatchClock::duration wait) {
  return (WatchClock::now() + wait).time_since_epoch().count();
}

absl::Status MakeInterruptionClass() {
  if (interruption != nullptr) return absl::OkStatus();
  // As for KeyboardInterrupt, `except Exception` must not catch it.
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef made, Checked(PyErr_NewExceptionWithDoc(
                      "ndbridge.Interrupted",
                      "This call has passed its deadline, or was cancelled.",
                      PyExc_BaseException, nullptr)));
  if (PyObject* none = nullptr;
      interruption.compare_exchange_strong(none, made.get())) {
    static_cast<void>(made.release());
  }
  return absl::OkStatus();
}

// Lets an exception that waits for this thread be raised in harmless code. Just
// to clear it would leave older CPythons looking for it at every jump.
// Returns whether there was one.
bool AbsorbInterruption() {
  const auto waits = [] {
    return PyThreadState_Get()->async_exc == interruption;
  };
  if (!waits() || NDBRIDGE_FAULT("interruption_outlives_its_call"))
    return false;
  const PendingErrorSaved saved;
  ParkIfEnded([] {
    if (const PyRef names = PyRef::Steal(PyDict_New()))
      Py_XDECREF(PyRun_String("0", Py_eval_input, names.get(), names.get()));
  });
  if (PyErr_ExceptionMatches(interruption) != 0) {
    PyErr_Clear();
  } else if (PyErr_Occurred() != nullptr) {
    PassOnInterrupt(StatusFromPythonError());
  }
  if (waits()) PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), nullptr);
  return true;
}

// Whether `thread` has stopped in a function that takes or gives up a lock, to
// judge by its name. An exception there would leave the lock held for good.
// From Python 3.13 on, the exception comes only at the thread's next check for
// one, so the list also has the calls that come last before a Condition's exit.
// This runs no Python code. Without a GIL, another thread's frames cannot be
// read.
bool IsHandlingALock([[maybe_unused]] PyThreadState* thread) {
  bool found = false;
#ifndef Py_GIL_DISABLED
  const bool collects = PyGC_Disable() != 0;
  if (PyFrameObject* frame = PyThreadState_GetFrame(thread)) {
    PyCodeObject* code = PyFrame_GetCode(frame);
    const char* name = PyUnicode_AsUTF8(code->co_name);
    if (name == nullptr) PyErr_Clear();  // No UTF-8 for it, so no lock's name.
    for (const char* word :
         {"acquire", "release", "notify", "_is_owned", "__enter__", "__exit__"})
      found = found || (name != nullptr && std::strstr(name, word) != nullptr);
    Py_DECREF(code);
    Py_DECREF(frame);
  }
  if (collects) PyGC_Enable();
#endif
  return found && !NDBRIDGE_FAULT("interruption_ignores_locks");
}

}  // namespace

// It polls, so that a signal handler need do no more than set a flag. Whoever
// holds its mutex never waits for the GIL.
class Watchdog {
 public:
  absl::Status Add(Watch* watch) {
    const std::lock_guard lock(mutex);
    if (!std::exchange(handles_fork_, true)) OnFork(nullptr, ResetInChild);
    running_ = running_ || StartThread("ndbridge-watch", Run, this);
    if (!running_) return MemoryError("cannot start a thread for deadlines");
    watch->next_ = std::exchange(first_, watch);
    idle_polls_ = 0;
    return absl::OkStatus();
  }

  void Remove(Watch* watch) {
    const std::lock_guard lock(mutex);
    Watch** link = &first_;
    while (*link != nullptr && *link != watch) link = &(*link)->next_;
    if (*link != nullptr) *link = watch->next_;
  }

  // These two are for whoever holds the mutex.
  static bool IsDue(const Watch& watch) {
    return watch.pauses_ == 0 && TicksAfter({}) >= watch.quiet_until_ &&
           (IsCancelled(watch.options_) ||
            WatchClock::now() >= watch.options_.deadline);
  }
  static void Raise(Watch& watch) {
    PyThreadState_SetAsyncExc(watch.thread_->thread_id, interruption);
    watch.interrupted_ = true;
    watch.postponements_ = 0;
    watch.quiet_until_ = TicksAfter(kInterruptGrace);
  }

  StaticMutex mutex;

 private:
  static constexpr std::chrono::milliseconds kPoll{2};
  static constexpr int kIdlePolls = 50;  // After these the thread ends.
  static constexpr int kMostPostponements = 50;

  static void ResetInChild();

  static void Run(void* argument) {
    auto& self = *static_cast<Watchdog*>(argument);
    for (bool due = false; self.Poll(due);) {
      if (due) self.Interrupt();
      std::this_thread::sleep_for(kPoll);
    }
  }

  // Returns whether the thread is still needed.
  bool Poll(bool& due) {
    const std::lock_guard lock(mutex);
    due = false;
    for (const Watch* watch = first_; watch != nullptr; watch = watch->next_)
      due = due || IsDue(*watch);
    running_ = first_ != nullptr || ++idle_polls_ < kIdlePolls;
    return running_;
  }

  void Interrupt() {
    const InPython scope(GateEntry::kService);
    if (!scope.status().ok()) return;
    const std::lock_guard lock(mutex);
    for (Watch* watch = first_; watch != nullptr; watch = watch->next_) {
      if (!IsDue(*watch)) continue;
      if (!IsHandlingALock(watch->thread_) ||
          ++watch->postponements_ > kMostPostponements)
        Raise(*watch);
    }
  }

  Watch* first_ = nullptr;
  int idle_polls_ = 0;
  bool running_ = false;
  bool handles_fork_ = false;
};

namespace {
constinit Watchdog watchdog;
}  // namespace

// A child, such as one of multiprocessing's, is not held to its parent's
// limits.
void Watchdog::ResetInChild() {
  (new (&watchdog) Watchdog)->handles_fork_ = true;
  innermost_watch = nullptr;
}

bool IsWatched() { return innermost_watch != nullptr; }

absl::Status CheckWatches() {
  for (const Watch* watch = innermost_watch; watch != nullptr;
       watch = watch->outer_) {
    if (absl::Status limit = CheckLimits(watch->options_); !limit.ok())
      return limit;
  }
  return absl::OkStatus();
}

absl::Status AsInterruption(const absl::Status& status) {
  if (status.ok() || CheckWatches().code() != status.code()) return status;
  const absl::string_view message = status.message();
  if (const PyRef text = PyRef::Steal(PyUnicode_DecodeUTF8(
          message.data(), std::ssize(message), "replace"))) {
    PyErr_SetObject(interruption, text.get());
  }
  return StatusFromPythonError();
}

absl::Status Watch::Start(std::chrono::milliseconds patience) {
  NDBRIDGE_RETURN_IF_ERROR(MakeInterruptionClass());
  // Other code's finalizers must not get this call's exception.
  RunShareOfReleases(Releases());
  thread_ = PyThreadState_Get();
  quiet_until_ = patience.count() != 0 ? TicksAfter(patience) : 0;
  pauses_ = 0;
  postponements_ = 0;
  interrupted_ = false;
  NDBRIDGE_RETURN_IF_ERROR(watchdog.Add(this));
  outer_ = std::exchange(innermost_watch, this);
  ++started_watches;
  Releases().excuse_from_share(1);
  started_ = true;
  return absl::OkStatus();
}

void Watch::End() {
  watchdog.Remove(this);
  innermost_watch = outer_;
  --started_watches;
  Releases().excuse_from_share(-1);
  // Without the GIL, CPython is ending this thread.
  if (interrupted_ && HoldsGil()) {
    const Uninterrupted others;
    AbsorbInterruption();
  }
}

Uninterrupted::Uninterrupted() : paused_(innermost_watch) {
  if (paused_ == nullptr) return;
  {
    const std::lock_guard lock(watchdog.mutex);
    for (Watch* watch = paused_; watch != nullptr; watch = watch->outer_)
      ++watch->pauses_;
  }
  absorbed_ = AbsorbInterruption();
}

Uninterrupted::~Uninterrupted() {
  if (paused_ == nullptr) return;
  const std::lock_guard lock(watchdog.mutex);
  for (Watch* watch = paused_; watch != nullptr; watch = watch->outer_) {
    --watch->pauses_;
    if (absorbed_ && watch->interrupted_) watch->quiet_until_ = 0;
    if (Watchdog::IsDue(*watch) && HoldsGil()) Watchdog::Raise(*watch);
  }
}

}  // namespace ndbridge::inline v1::internal
