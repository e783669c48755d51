// The options of an Interpreter that act inside Python. shipping.py has that
// part. Unless a function says otherwise, it is for Python's main thread, needs
// the GIL, and fails with Python's errors.

#ifndef NDBRIDGE_EMBED_INTERNAL_SHIPPING_H_
#define NDBRIDGE_EMBED_INTERNAL_SHIPPING_H_

#include <atomic>

#include "absl/status/status.h"
#include "ndbridge/embed/interpreter.h"

namespace ndbridge::inline v1::internal {

// Sends sys.stdout and sys.stderr to a copy of `output`.
absl::Status CaptureOutput(const OutputFunction& output);

// Once this returns, that function is not running, and is never called again.
// Any thread, without the GIL.
void EndCapture();

// Makes `signal.signal` follow `policy` on the other threads.
absl::Status AcceptSignalHandlers(SignalHandlers policy);

// If they are to be installed, serves those threads and runs the handlers until
// `stop` is true. Otherwise it returns at once.
void ServeSignalHandlers(const std::atomic<bool>& stop);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_SHIPPING_H_
