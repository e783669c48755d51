#include "ndbridge/core/internal/errors.h"

#include <Python.h>

#include <cstdint>
#include <new>
#include <string>

#include "absl/status/status.h"
#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/core/copy_reason.h"
#include "ndbridge/core/internal/c_structs.h"
#include "ndbridge/core/python_error.h"
#include "ndbridge/python/errors.h"
#include "ndbridge/python/internal/cpython/objects.h"

struct ndb_error {  // NOLINT(readability-identifier-naming)
  absl::Status status;
  std::string message;  // Ends in a NUL, which the status's need not.
  int32_t kind;
};

namespace ndbridge::inline v1::internal::c {
namespace {

static_assert(NDB_REASON_SHARED == static_cast<int>(CopyReason::kShared));

// Stands for an error that could not be allocated. It is never freed. Its
// message is short enough to need no allocation either.
ndb_error* OutOfMemory() {
  alignas(ndb_error) static char storage[sizeof(ndb_error)];
  static auto* const error =
      new (storage) ndb_error{NoMemory(), "out of memory", NDB_MEMORY_ERROR};
  return error;
}

int32_t KindNumber(const absl::Status& status) {
  if (RequiredCopyReason(status) != CopyReason::kNone)
    return NDB_COPY_REQUIRED_ERROR;
  const int32_t kind = ErrorKindNumber(status);
  return kind == NDB_RUNTIME_ERROR && IsInterrupt(status) ? NDB_INTERRUPT
                                                          : kind;
}

void FreeError(ndb_error* error) {
  if (error != nullptr && error != OutOfMemory()) delete error;
}

ndb_error* MakeUsersError(int32_t kind, const char* message) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(message, "message"));
    if (kind == NDB_INDEX_ERROR) return IndexError(message);
    if (kind == NDB_CANCELLED) return absl::CancelledError(message);
    if (kind == NDB_DEADLINE_EXCEEDED)
      return absl::DeadlineExceededError(message);
    if (kind < NDB_VALUE_ERROR || kind > NDB_RUNTIME_ERROR) {
      return ValueError("cannot make an error of kind ", kind, ": ", message);
    }
    return MakeError(static_cast<ErrorKind>(kind - 1), message);
  });
}

PyObject* RaiseError(ndb_error* error) {
  return Enter([&]() -> absl::StatusOr<PyRef> {
    return error != nullptr ? StatusOf(error) : NotNull(error, "error");
  });
}

}  // namespace

ndb_error* NewError(const absl::Status& status) {
  if (status.ok()) return nullptr;
  return CatchNoMemory([&]() -> absl::StatusOr<ndb_error*> {
           return new ndb_error{status, std::string(status.message()),
                                KindNumber(status)};
         })
      .value_or(OutOfMemory());
}

absl::Status BorrowStatus(const ndb_error* error) {
  return error != nullptr ? error->status : absl::OkStatus();
}

absl::Status StatusOf(ndb_error* error) {
  absl::Status status = BorrowStatus(error);
  FreeError(error);
  return status;
}

void AddErrorEntries(ndb_api& api) {
  api.error_new = MakeUsersError;
  api.error_copy = [](const ndb_error* error) {
    return error != nullptr ? NewError(error->status) : nullptr;
  };
  api.error_free = FreeError;
  api.error_kind = [](const ndb_error* error) -> int32_t {
    return error != nullptr ? error->kind : NDB_NO_ERROR;
  };
  api.error_message = [](const ndb_error* error) {
    return error != nullptr ? error->message.c_str() : "";
  };
  api.error_copy_reason = [](const ndb_error* error) {
    return static_cast<int32_t>(error != nullptr
                                    ? RequiredCopyReason(error->status)
                                    : CopyReason::kNone);
  };
  api.is_python_error = [](const ndb_error* error, const char* type) {
    if (error == nullptr || type == nullptr) return 0;
    return CatchNoMemory([&]() -> absl::StatusOr<int32_t> {
             return IsPythonError(error->status, type) ? 1 : 0;
           })
        .value_or(0);
  };
  api.copy_reason_name = [](int32_t reason) {
    return reason >= 0 && reason <= NDB_REASON_SHARED
               ? CopyReasonName(static_cast<CopyReason>(reason))
               : nullptr;
  };
  api.error_raise = RaiseError;
  api.error_from_python = [] { return NewError(StatusFromPythonError()); };
}

}  // namespace ndbridge::inline v1::internal::c
