#ifndef NDBRIDGE_CORE_INTERNAL_STATUS_MACROS_H_
#define NDBRIDGE_CORE_INTERNAL_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

#define NDBRIDGE_RETURN_IF_ERROR(...)                                         \
  do {                                                                        \
    if (absl::Status nd_status = (__VA_ARGS__); !nd_status.ok()) [[unlikely]] \
      return nd_status;                                                       \
  } while (false)

#define NDBRIDGE_ASSIGN_OR_RETURN(target, ...) \
  NDBRIDGE_ASSIGN_AT(NDBRIDGE_JOIN(nd_result_, __LINE__), target, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define NDBRIDGE_ASSIGN_AT(result, target, ...) \
  auto result = (__VA_ARGS__);                  \
  if (!result.ok()) [[unlikely]]                \
    return result.status();                     \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define NDBRIDGE_JOIN(a, b) NDBRIDGE_JOIN_EXPANDED(a, b)
#define NDBRIDGE_JOIN_EXPANDED(a, b) a##b

#endif  // NDBRIDGE_CORE_INTERNAL_STATUS_MACROS_H_
