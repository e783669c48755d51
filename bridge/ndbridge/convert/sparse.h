// Sparse matrices in CPU memory. docs/sparse.md introduces them. Everything
// here may be used on any thread.

#ifndef NDBRIDGE_CONVERT_SPARSE_H_
#define NDBRIDGE_CONVERT_SPARSE_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/copy_reason.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1 {

// Whether the entries are stored row by row, or column by column.
enum class SparseFormat : uint8_t { kCsr, kCsc };

// Three tensors of rank 1 and a shape. In CSR, row `i` has the entries from
// `indptr[i]` up to `indptr[i + 1]`, and `indices` has the column of each. In
// CSC, rows and columns change places. Copies share the tensors' memory.
//
// You may fill one in yourself, since every function that receives one checks
// it. One that ndbridge returns is canonical: its tensors are contiguous and
// have no spare elements, both index tensors have the same signed dtype, every
// index is in range, and the indices of each row of CSR strictly increase.
struct SparseMatrix {
  SparseFormat format = SparseFormat::kCsr;
  int64_t rows = 0;
  int64_t columns = 0;
  Tensor indptr = {};
  Tensor indices = {};
  Tensor values = {};
  // Why the call that returned this matrix copied a part of it, if it did. For
  // entries that had to be sorted or summed, that is CopyReason::kOrder.
  CopyReason copy_reason = CopyReason::kNone;
};

// What your code needs of a sparse matrix. The default accepts any.
struct SparseRequire {
  std::optional<SparseFormat> format = {};
  // Other values are cast as Require::dtype says, unless `same_dtype` is set.
  std::optional<DType> dtype = {};
  // A signed integer type, which must be able to hold the number of rows, of
  // columns and of entries.
  std::optional<DType> index_dtype = {};
  // Set this if you will write to the values. They are then copied only for
  // Copy::kAlways. The indices may still be converted.
  bool writable = false;
  Copy copy = Copy::kIfNeeded;
  bool same_dtype = false;
};

// Checks `matrix`, and returns a canonical one that meets `require`. It shares
// each part that it can, and never changes `matrix`. Duplicate entries are
// summed. Elements after the last entry are ignored.
//
// Fails with InvalidArgument for a malformed matrix or an index out of range,
// with OutOfRange if the index type is too small or a sum of integers does not
// fit, and otherwise as Conform does.
absl::StatusOr<SparseMatrix> ConformSparse(const SparseMatrix& matrix,
                                           const SparseRequire& require = {});

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CONVERT_SPARSE_H_
