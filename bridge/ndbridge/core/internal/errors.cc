#include "ndbridge/core/internal/errors.h"

#include <cstddef>
#include <iterator>
#include <string>

#include "absl/strings/cord.h"

namespace ndbridge::inline v1 {
namespace {

using internal::kCopyReasonKey;
using internal::kExceptionKey;

constexpr const char* kReasonNames[] = {
    "none",    "requested", "dtype",  "order",   "alignment", "byteorder",
    "packing", "readonly",  "device", "strings", "sequence",  "shared"};

// For a code that several of Python's exceptions share.
absl::Status Labelled(absl::Status status, const char* exception) {
  internal::SetPayload(status, kExceptionKey, exception);
  return status;
}

}  // namespace

const char* CopyReasonName(CopyReason reason) {
  return kReasonNames[static_cast<size_t>(reason)];
}

CopyReason RequiredCopyReason(const absl::Status& status) {
  const auto name = status.GetPayload(kCopyReasonKey);
  for (size_t i = 0; name.has_value() && i < std::size(kReasonNames); ++i) {
    if (*name == kReasonNames[i]) return static_cast<CopyReason>(i);
  }
  return CopyReason::kNone;
}

namespace internal {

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
