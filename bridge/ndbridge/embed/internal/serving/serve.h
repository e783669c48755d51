// The worker's side of worker/internal/messages.h.

#ifndef NDBRIDGE_EMBED_INTERNAL_SERVING_SERVE_H_
#define NDBRIDGE_EMBED_INTERNAL_SERVING_SERVE_H_

#include <Python.h>

#include <atomic>

#include "absl/status/status.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1::internal {

// Answers the host on standard input until it says to quit. Before
// any script runs, it calls `prepare` with the module paths and with argv, as
// lists. Needs the GIL, and gives it up while it waits. Fails in a process that
// no host has started, and for a request that makes no sense.
absl::Status ServeHost(PyObject* prepare);

// Refuses an object that is too long for the reply to `op`, before its text is
// copied into a Value. Needs the GIL, and borrows the object. Fails with
// InvalidArgument, or with the error of reading the object.
absl::Status CheckReplySize(ObjectOp op, PyObject* object);

// Drops the tensors in `value`, which would otherwise wake the reaper. Needs
// the GIL.
void ReleaseTensorsNow(Value& value);

// Set in a worker, where a Function's result must pass that check too.
constinit inline std::atomic<bool> results_are_replies = false;

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_SERVING_SERVE_H_
