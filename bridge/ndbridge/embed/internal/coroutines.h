// A coroutine for which no thread waits. objects.h has the other ways to run
// one.

#ifndef NDBRIDGE_EMBED_INTERNAL_COROUTINES_H_
#define NDBRIDGE_EMBED_INTERNAL_COROUTINES_H_

#include <Python.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "ndbridge/core/call_options.h"
#include "ndbridge/core/value.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// What the steps of one task on the event loop share.
struct TaskMarks {
  uint64_t number = 0;
  Cancellation cancellation = {};
  std::atomic<bool> python_is_told = false;  // Of the cancellation.
};

// A plain reference to a task. Dropping it leaves the task running.
class StartedCoroutine {
 public:
  using Done = std::function<void(absl::StatusOr<Value>)>;

  // When the task has ended, even after Cancel, `done` gets what a Function's
  // caller would. It runs on the loop's thread, with the GIL, and must not
  // throw. Start needs the GIL, and fails with Python's errors.
  static absl::StatusOr<StartedCoroutine> Start(PyObject* coroutine,
                                                uint64_t number, Done done);

  // A task that has not begun then never does. Call these without the GIL, on
  // any thread. Cancel waits for the GIL only if there is no thread to do so.
  void Cancel() const;
  bool cancelled() const { return marks_->cancellation.cancelled(); }
  // Whether a Cancel has yet to get the GIL.
  bool awaits_gil() const { return cancelled() && !marks_->python_is_told; }

 private:
  std::shared_ptr<TaskMarks> marks_;
  std::shared_ptr<PyRef> future_;
};

// Whether the calling thread is the event loop's, in a task that a host began.
bool IsInTaskStep();

// The `number` of the task that is keeping the loop busy, or 0. Any thread.
uint64_t NumberInStep();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_COROUTINES_H_
