// The runtime's tensors and statuses as the table's opaque pointers. Any
// thread.

#ifndef NDBRIDGE_C_INTERNAL_HANDLES_H_
#define NDBRIDGE_C_INTERNAL_HANDLES_H_

#include <Python.h>

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/c_api.h"
#include "ndbridge/convert/internal/c_readers.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1::internal::c {

// An ndb_tensor is a TensorRep, so handing one over costs nothing.
inline TensorRep* RepOf(const ndb_tensor* tensor) {
  return reinterpret_cast<TensorRep*>(const_cast<ndb_tensor*>(tensor));
}
inline ndb_tensor* HandleOf(Tensor tensor) {
  return reinterpret_cast<ndb_tensor*>(TensorAccess::Take(tensor));
}

// A new reference. Null gives a null Tensor.
inline Tensor TensorOf(const ndb_tensor* tensor) {
  if (tensor != nullptr) RepOf(tensor)->Ref();
  return TensorAccess::Adopt(RepOf(tensor));
}

// Null for OK. It does not throw.
ndb_error* NewError(const absl::Status& status);

// Takes over `error`. Null gives OK.
absl::Status StatusOf(ndb_error* error);

// The same, but it leaves `error` to the caller.
absl::Status BorrowStatus(const ndb_error* error);

// The body of an entry, from a function that returns a Status.
template <class Function>
ndb_error* Entry(Function function) {
  const absl::Status status = CatchNoMemory(function);
  return status.ok() ? nullptr : NewError(status);
}

// The same for a function that returns a StatusOr<Tensor>.
template <class Function>
ndb_error* TensorEntry(ndb_tensor** result, Function function) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(result, "result"));
    NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, function());
    *result = HandleOf(std::move(tensor));
    return absl::OkStatus();
  });
}

// The same for one that makes its result of the entry's argument `tensor`.
template <class Function>
ndb_error* TensorEntry(const ndb_tensor* tensor, ndb_tensor** result,
                       Function function) {
  return TensorEntry(result, [&]() -> absl::StatusOr<Tensor> {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(tensor, "tensor"));
    return function(TensorOf(tensor));
  });
}

}  // namespace ndbridge::inline v1::internal::c

#endif  // NDBRIDGE_C_INTERNAL_HANDLES_H_
