// The option `signal_handlers`. signal_handlers.py has its Python part. Both
// functions are for Python's main thread, and need the GIL.

#ifndef NDBRIDGE_EMBED_INTERNAL_SIGNAL_HANDLERS_H_
#define NDBRIDGE_EMBED_INTERNAL_SIGNAL_HANDLERS_H_

#include <atomic>

#include "absl/status/status.h"
#include "ndbridge/embed/interpreter.h"

namespace ndbridge::inline v1::internal {

// Makes `signal.signal` follow `policy` on the other threads. Fails with
// Python's errors.
absl::Status AcceptSignalHandlers(SignalHandlers policy);

// If they are to be installed, serves those threads and runs the handlers until
// `stop` is true. Otherwise it returns at once.
void ServeSignalHandlers(const std::atomic<bool>& stop);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_SIGNAL_HANDLERS_H_
