#include "ndbridge/core/internal/errors.h"

#include <cstddef>
#include <iterator>
#include <new>
#include <string>
#include <string_view>

#include "absl/strings/cord.h"
#include "ndbridge/core/python_error.h"

namespace ndbridge::inline v1 {
namespace {

constexpr const char* kReasonNames[] = {
    "none",    "requested", "dtype",  "order",   "alignment", "byteorder",
    "packing", "readonly",  "device", "strings", "sequence",  "shared"};

// For a code that several of Python's exceptions share.
absl::Status Labelled(absl::Status status, const char* exception) {
  internal::SetPayload(status, internal::kExceptionKey, exception);
  return status;
}

}  // namespace

const char* CopyReasonName(CopyReason reason) {
  return kReasonNames[static_cast<size_t>(reason)];
}

CopyReason RequiredCopyReason(const absl::Status& status) {
  const auto name = status.GetPayload(internal::kCopyReasonKey);
  for (size_t i = 0; name.has_value() && i < std::size(kReasonNames); ++i) {
    if (*name == kReasonNames[i]) return static_cast<CopyReason>(i);
  }
  return CopyReason::kNone;
}

bool IsPythonError(const absl::Status& status, std::string_view type) {
  const auto classes = status.GetPayload(internal::kPythonClassesKey);
  return classes.has_value() &&
         std::string(*classes).find(
             absl::StrCat(".", std::string(type), "\n")) != std::string::npos;
}

namespace internal {

absl::Status NoMemory() {
#ifdef ABSL_HAVE_EXCEPTIONS
  try {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::bad_alloc&) {
    // A status without a message allocates nothing.
    return absl::Status(absl::StatusCode::kResourceExhausted, "");
  }
#else
  return absl::Status(absl::StatusCode::kResourceExhausted, "");
#endif
}

absl::Status MakeError(ErrorKind kind, const std::string& message) {
  switch (kind) {
    case ErrorKind::kOverflow:
      return absl::OutOfRangeError(message);
    case ErrorKind::kMemory:
      return absl::ResourceExhaustedError(message);
    case ErrorKind::kRuntime:
      return absl::FailedPreconditionError(message);
    case ErrorKind::kValue:
      return absl::InvalidArgumentError(message);
    case ErrorKind::kType:
      return Labelled(absl::InvalidArgumentError(message), "TypeError");
    case ErrorKind::kBuffer:
      return Labelled(absl::InvalidArgumentError(message), "BufferError");
    case ErrorKind::kIndex:
      break;
  }
  return Labelled(absl::OutOfRangeError(message), "IndexError");
}

ErrorKind KindOf(const absl::Status& status) {
  if (const auto name = status.GetPayload(kExceptionKey); name.has_value()) {
    return *name == "TypeError"    ? ErrorKind::kType
           : *name == "IndexError" ? ErrorKind::kIndex
                                   : ErrorKind::kBuffer;
  }
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
      return ErrorKind::kValue;
    case absl::StatusCode::kOutOfRange:
      return ErrorKind::kOverflow;
    case absl::StatusCode::kResourceExhausted:
      return ErrorKind::kMemory;
    default:
      return ErrorKind::kRuntime;
  }
}

absl::Status CopyRequiredError(CopyReason reason, const std::string& message) {
  absl::Status status = absl::FailedPreconditionError(message);
  SetPayload(status, kCopyReasonKey, CopyReasonName(reason));
  return status;
}

absl::Status WithMessage(const absl::Status& status,
                         absl::string_view message) {
  absl::Status result(status.code(), message);
  status.ForEachPayload([&](absl::string_view key, const absl::Cord& value) {
    result.SetPayload(key, value);
  });
  return result;
}

absl::Status WithContext(const absl::Status& status,
                         const std::string& context) {
  return WithMessage(status, absl::StrCat(context, ": ", status.message()));
}

}  // namespace internal
}  // namespace ndbridge::inline v1
