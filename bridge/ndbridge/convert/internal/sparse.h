// The parts of ConformSparse. Any thread. They may throw std::bad_alloc.
//
// Another thread may write to the caller's indices at any time, so these
// functions check each index at the moment when they use it as a position.

#ifndef NDBRIDGE_CONVERT_INTERNAL_SPARSE_H_
#define NDBRIDGE_CONVERT_INTERNAL_SPARSE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "ndbridge/convert/sparse.h"
#include "ndbridge/core/internal/waiter.h"

namespace ndbridge::inline v1::internal {

// A matrix in COO: the row, the column and the value of each entry.
struct SparseEntries {
  int64_t rows = 0;
  int64_t columns = 0;
  Tensor row = {};
  Tensor column = {};
  Tensor values = {};
};

// ConformSparse, for callers that hold the GIL.
absl::StatusOr<SparseMatrix> ConformCompressed(const SparseMatrix& matrix,
                                               const SparseRequire& require,
                                               Waiter waiter);

// The same for COO, which always needs a copy.
absl::StatusOr<SparseMatrix> ConformEntries(const SparseEntries& entries,
                                            const SparseRequire& require,
                                            Waiter waiter);

// OK if `require` lets the entries be moved. `why` says why they must be.
absl::Status CheckEntriesMayMove(const char* why, const SparseRequire& require);

// The error for entry number `entry`, whose row or column is `index`.
absl::Status IndexOutOfRange(int64_t entry, bool is_row, int64_t index,
                             int64_t length);

// Returns a new canonical matrix. The parts are contiguous, on the CPU and of
// one length. The indices are both int32 or both int64, which can also hold the
// shape and that length. Sums of duplicates have the widest dtype of the kind.
absl::StatusOr<SparseMatrix> SortEntries(const SparseEntries& entries,
                                         SparseFormat format);

template <class T>
T* ElementsOf(const Tensor& tensor) {
  return static_cast<T*>(tensor.view().data);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_SPARSE_H_
