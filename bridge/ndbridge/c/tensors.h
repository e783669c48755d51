// Between ndbridge::Tensor and ndb::Tensor, in a binary that links
// ndbridge::runtime. Both are the same reference, so neither function copies or
// allocates. Any thread.

#ifndef NDBRIDGE_C_TENSORS_H_
#define NDBRIDGE_C_TENSORS_H_

#include "absl/status/statusor.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/ndb/tensor.h"

namespace ndbridge::inline v1 {

// Cannot fail. Null gives null.
inline ndb::Tensor ToNdb(Tensor tensor) {
  return {ndb_linked_api(),
          reinterpret_cast<ndb_tensor*>(internal::TensorAccess::Take(tensor))};
}

// Null gives null. Fails with InvalidArgument for a tensor of another table,
// such as the package's.
inline absl::StatusOr<Tensor> FromNdb(ndb::Tensor tensor) {
  if (tensor && tensor.api() != ndb_linked_api()) {
    return internal::ValueError(
        "the ndb::Tensor belongs to another runtime than this binary's");
  }
  return internal::TensorAccess::Adopt(
      reinterpret_cast<internal::TensorRep*>(tensor.release()));
}

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_C_TENSORS_H_
