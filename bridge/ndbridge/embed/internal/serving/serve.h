// The worker's side of worker/internal/messages.h.

#ifndef NDBRIDGE_EMBED_INTERNAL_SERVING_SERVE_H_
#define NDBRIDGE_EMBED_INTERNAL_SERVING_SERVE_H_

#include <Python.h>

#include "absl/status/status.h"

namespace ndbridge::inline v1::internal {

// Answers the host on standard input until it says to quit. Before
// any script runs, it calls `prepare` with the module paths and with argv, as
// lists. Needs the GIL, and gives it up while it waits. Fails in a process that
// no host has started, and for a request that makes no sense.
absl::Status ServeHost(PyObject* prepare);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_SERVING_SERVE_H_
