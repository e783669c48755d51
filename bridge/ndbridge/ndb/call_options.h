// A part of ndb.h and ndb/host.h: the limits of a call into Python.

#ifndef NDBRIDGE_NDB_CALL_OPTIONS_H_
#define NDBRIDGE_NDB_CALL_OPTIONS_H_

#include <chrono>
#include <cstdint>

#include "ndbridge/core/call_options.h"
#include "ndbridge/ndb/internal/base.h"

NDBRIDGE_BEGIN_NAMESPACE

// CallOptions gives a call a deadline, or a Cancellation with which to stop it.
// ndbridge.h uses the same classes, so one Cancellation can stop calls that
// were made through either interface.
using ::ndbridge::CallOptions;
using ::ndbridge::Cancellation;

namespace internal {

inline ndb_call_options ForTable(const CallOptions& options) {
  ndb_call_options c = {sizeof c, 0,
                        reinterpret_cast<const int32_t*>(options.cancellation),
                        options.same_thread ? 1 : 0};
  if (options.deadline != CallOptions().deadline) {
    const auto now = CallOptions::Clock::now();
    c.timeout_ns =
        options.deadline > now
            ? std::chrono::nanoseconds(options.deadline - now).count()
            : -1;
  }
  return c;
}

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_CALL_OPTIONS_H_
