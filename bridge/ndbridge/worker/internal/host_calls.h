// Calls from Python into a host's own code.

#ifndef NDBRIDGE_WORKER_INTERNAL_HOST_CALLS_H_
#define NDBRIDGE_WORKER_INTERNAL_HOST_CALLS_H_

#include <exception>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1::internal {

// Calls `function`, which returns a StatusOr. A C++ exception becomes an error
// that blames `name`. Any thread.
template <class Function>
auto CatchHostExceptions(const std::string& name, Function function)
    -> decltype(function()) {
  try {
    return function();
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat(name, " threw: ", error.what()));
  } catch (...) {
    if (CaughtThreadEnding()) throw;
    return absl::InternalError(absl::StrCat(name, " threw an exception"));
  }
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_HOST_CALLS_H_
