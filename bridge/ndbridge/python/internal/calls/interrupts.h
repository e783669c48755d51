// Ctrl-C, in code that has no way to return an error.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CALLS_INTERRUPTS_H_
#define NDBRIDGE_PYTHON_INTERNAL_CALLS_INTERRUPTS_H_

#include "absl/status/status.h"

namespace ndbridge::inline v1::internal {

// For the status of a step that the caller can do without. Python runs signal
// handlers inside any code, so its exception may be a handler's, such as
// KeyboardInterrupt. One that is no Exception is raised again in the main
// thread's next Python code, as the handler would have. Any other is reported
// as unraisable, unless memory ran out. Needs the GIL.
void PassOnInterrupt(const absl::Status& status);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CALLS_INTERRUPTS_H_
