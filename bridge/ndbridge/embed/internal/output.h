// Python's standard output and error, beside the host's.

#ifndef NDBRIDGE_EMBED_INTERNAL_OUTPUT_H_
#define NDBRIDGE_EMBED_INTERNAL_OUTPUT_H_

#include "absl/status/status.h"

namespace ndbridge::inline v1::internal {

// Makes each write of Python's flush the C library's two streams first, so that
// what the host printed earlier comes out earlier. Python's streams must be
// unbuffered. Needs the GIL, and fails with Python's errors.
absl::Status OrderOutputAfterHosts();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_EMBED_INTERNAL_OUTPUT_H_
