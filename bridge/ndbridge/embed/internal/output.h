// Python's standard output and error, beside the host's.

#ifndef NDBRIDGE_EMBED_INTERNAL_OUTPUT_H_
#define NDBRIDGE_EMBED_INTERNAL_OUTPUT_H_

#include <functional>
#include <string_view>

#include "absl/status/status.h"
#include "ndbridge/embed/interpreter.h"

namespace ndbridge::inline v1::internal {

// Sends sys.stdout and sys.stderr to a copy of `output`. Needs the GIL, and
// fails with Python's errors.
absl::Status CaptureOutput(const OutputFunction& output);

// The same for a function whose error becomes a Python exception.
using OutputSink = std::function<absl::Status(OutputStream, std::string_view)>;
absl::Status CaptureOutputWith(OutputSink sink);

// Once this returns, that function is not running, and is never called again.
// Any thread, without the GIL.
void EndCapture();

// Makes each write of Python's flush the C library's two streams first, so that
// what the host printed earlier comes out earlier. Python's streams must be
// unbuffered. Needs the GIL, and fails with Python's errors.
absl::Status OrderOutputAfterHosts();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_OUTPUT_H_
