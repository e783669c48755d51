// A failed allocation as a status. Any thread.

#ifndef NDBRIDGE_CORE_INTERNAL_NO_MEMORY_H_
#define NDBRIDGE_CORE_INTERNAL_NO_MEMORY_H_

#include <new>
#include <stdexcept>

#include "absl/base/config.h"
#include "absl/status/status.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/platform/internal/threads.h"

namespace ndbridge::inline v1::internal {

// ResourceExhausted, with a message if there is memory for one. Never throws.
absl::Status NoMemory();

// Calls `function`, which returns a Status or a StatusOr. Every public function
// that returns one does its allocating through this, so that the standard
// library's exceptions for lack of memory never reach a caller.
//
// It also parks a thread that Python ends at exit by unwinding it, because the
// caller's frames, such as a binding library's, would crash without the GIL.
template <class Function>
NDBRIDGE_INLINE auto CatchNoMemory(Function function) -> decltype(function()) {
#ifdef ABSL_HAVE_EXCEPTIONS
  try {
    return function();
  } catch (const std::bad_alloc&) {
    return NoMemory();
  } catch (const std::length_error&) {
    return NoMemory();
  } catch (...) {
    if (CaughtThreadEnding()) ParkForever();
    throw;
  }
#else
  return function();
#endif
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_NO_MEMORY_H_
