// The text of a Python exception, as the author of a script wants to read it.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CALLS_TRACEBACKS_H_
#define NDBRIDGE_PYTHON_INTERNAL_CALLS_TRACEBACKS_H_

#include <string>

#include "absl/status/status.h"

namespace ndbridge::inline v1::internal {

// The traceback of the exception that `status` keeps, or its message if there
// is none or Python cannot format it. It leaves out the frames of the import
// system, those of code that was compiled under a name that starts with
// "<ndbridge", and those of the standard library that such code has called.
// Needs the GIL.
std::string TracebackText(const absl::Status& status);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CALLS_TRACEBACKS_H_
