// Which Python exception an error came from.

#ifndef NDBRIDGE_CORE_PYTHON_ERROR_H_
#define NDBRIDGE_CORE_PYTHON_ERROR_H_

#include <string_view>

#include "absl/status/status.h"

namespace ndbridge::inline v1 {
namespace internal {

// The payload that lists the full names of an exception's class and its bases,
// each after a dot and before a newline.
inline constexpr char kPythonClassesKey[] = "ndbridge/python_classes";

}  // namespace internal

// Returns whether `status` came from a Python exception of the class named
// `type`, or of a subclass. An error that ndbridge found by itself did not,
// whichever exception Raise would make of it.
//
// Write `type` as a traceback shows it, such as "json.decoder.JSONDecodeError".
// An alias does not match. A name without a module matches a class of that name
// in any module, so "KeyError" matches more than "builtins.KeyError" does. May
// be called on any thread, even after Python has exited.
bool IsPythonError(const absl::Status& status, std::string_view type);

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_PYTHON_ERROR_H_
