// Statuses that know which Python exception they become.

#ifndef NDBRIDGE_CORE_INTERNAL_ERRORS_H_
#define NDBRIDGE_CORE_INTERNAL_ERRORS_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/utility/utility.h"
#include "ndbridge/core/copy_reason.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1::internal {

enum class ErrorKind : uint8_t {
  kValue,     // InvalidArgument
  kType,      // InvalidArgument
  kBuffer,    // InvalidArgument
  kOverflow,  // OutOfRange
  kMemory,    // ResourceExhausted
  kRuntime,   // FailedPrecondition
  kIndex,     // OutOfRange
};

// The payloads that KindOf and RequiredCopyReason read.
inline constexpr char kExceptionKey[] = "ndbridge/exception";
inline constexpr char kCopyReasonKey[] = "ndbridge/copy_reason";

// Makes a StatusOr build its value in place. Newer Abseils want std::in_place,
// which Debian's does not take.
NDBRIDGE_BEGIN_DEPRECATED_USE
inline constexpr auto kEmplace = absl::in_place;
NDBRIDGE_END_DEPRECATED_USE

// Gives `status` a copy of `text` as a payload. Use this rather than Cord's
// constructor from a temporary string, to which Clang 18 and later give another
// symbol than the one in an Abseil that GCC has built.
inline void SetPayload(absl::Status& status, absl::string_view key,
                       absl::string_view text) {
  status.SetPayload(key, absl::Cord(text));
}

absl::Status MakeError(ErrorKind kind, const std::string& message);

// For any status that is not OK, ours or a runtime's.
ErrorKind KindOf(const absl::Status& status);

// Out of line and cold, so that formatting stays out of the hot paths. It does
// not throw.
template <ErrorKind kKind>
struct ErrorMaker {
  template <class... Pieces>
  NDBRIDGE_COLD NDBRIDGE_NOINLINE absl::Status operator()(
      const Pieces&... pieces) const {
    return CatchNoMemory(
        [&] { return MakeError(kKind, absl::StrCat(pieces...)); });
  }
};

// NOLINTBEGIN(readability-identifier-naming): used as functions.
inline constexpr ErrorMaker<ErrorKind::kValue> ValueError;
inline constexpr ErrorMaker<ErrorKind::kType> TypeError;
inline constexpr ErrorMaker<ErrorKind::kBuffer> BufferError;
inline constexpr ErrorMaker<ErrorKind::kOverflow> OverflowError;
inline constexpr ErrorMaker<ErrorKind::kMemory> MemoryError;
inline constexpr ErrorMaker<ErrorKind::kRuntime> RuntimeError;
inline constexpr ErrorMaker<ErrorKind::kIndex> IndexError;
// NOLINTEND(readability-identifier-naming)

// FailedPrecondition, from which RequiredCopyReason reads `reason`.
absl::Status CopyRequiredError(CopyReason reason, const std::string& message);

// `status` with another message, and its payloads kept.
absl::Status WithMessage(const absl::Status& status, absl::string_view message);

// `status` with "context: " before its message, and its payloads kept.
absl::Status WithContext(const absl::Status& status,
                         const std::string& context);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_ERRORS_H_
