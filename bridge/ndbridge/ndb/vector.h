// Lets you import and export a std::vector of numbers as
// `ndb::As<std::vector<T>>`. An export moves the vector into the result without
// a copy. An import copies the elements, because a vector cannot use memory
// that it did not allocate.

#ifndef NDBRIDGE_NDB_VECTOR_H_
#define NDBRIDGE_NDB_VECTOR_H_

#include <Python.h>  // Python must come before the standard headers.

#include <cstddef>
#include <vector>

#include "ndbridge/ndb/as.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

template <class T, class Allocator>
struct Adapter<std::vector<T, Allocator>,
               std::enable_if_t<kDTypeOf<T> != NDB_ANY_DTYPE &&
                                !std::is_same_v<T, bool>>> {
  using Vector = std::vector<T, Allocator>;
  static constexpr Kind kKind = Kind::kOwner;

  static void Constrain(Require& require) {
    RequireElements<T>(require).rank(1);
  }

  static Result<Vector> Borrow(Tensor& tensor, bool /*writes*/) {
    Vector vector(static_cast<size_t>(tensor.view().size()));
    if (Error error = CopyElements(tensor, vector.data(), NDB_C_ORDER);
        !error.ok()) {
      return error;
    }
    return vector;
  }

  static Error Describe(const Vector& vector, Spec& spec) {
    DescribeElements(vector.data(), {vector.size()}, spec);
    return {};
  }
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_VECTOR_H_
