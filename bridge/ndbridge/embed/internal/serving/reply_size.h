// Refuses a Python object that is too long for a worker's reply, before its
// text is copied into a Value. The checks need the GIL, and borrow the object.
// They fail with InvalidArgument, or with the error of reading the object.

#ifndef NDBRIDGE_EMBED_INTERNAL_SERVING_REPLY_SIZE_H_
#define NDBRIDGE_EMBED_INTERNAL_SERVING_REPLY_SIZE_H_

#include <Python.h>

#include "absl/status/status.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1::internal {

// For the reply to `op` on `object`.
absl::Status CheckReplySize(ObjectOp op, PyObject* object);

// For a Function's result. It accepts any, unless this process is a worker.
absl::Status CheckResultSize(PyObject* result);

// Says that it is one.
void LimitResultsToReplies();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_SERVING_REPLY_SIZE_H_
