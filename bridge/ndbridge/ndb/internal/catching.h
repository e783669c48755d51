// Keeps a user's C++ exceptions out of the table. Any thread.

#ifndef NDBRIDGE_NDB_INTERNAL_CATCHING_H_
#define NDBRIDGE_NDB_INTERNAL_CATCHING_H_

#include <exception>
#include <new>

#include "ndbridge/ndb/internal/base.h"
#include "ndbridge/ndb/result.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
// The Error for the exception that is being handled.
NDBRIDGE_COLD NDBRIDGE_NOINLINE inline Error CaughtError() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return {NDB_MEMORY_ERROR, "out of memory"};
  } catch (const std::exception& exception) {
    return {NDB_RUNTIME_ERROR, exception.what()};
  } catch (...) {
    return {NDB_RUNTIME_ERROR, "C++ threw what is no std::exception"};
  }
}

// Calls a function that returns an Error, for a caller that is written in C.
template <class Function>
Error CatchAll(Function function) {
  try {
    return function();
  } catch (...) {
    return CaughtError();
  }
}
#else
template <class Function>
Error CatchAll(Function function) {
  return function();
}
#endif

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_CATCHING_H_
