// Checking a sparse matrix, and deciding which of its parts are copied.

#include "ndbridge/convert/sparse.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <type_traits>
#include <utility>

#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/convert/internal/sparse.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/overlap.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/views.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

bool IsIndexDType(DType dtype) {
  return dtype == DType::kInt8 || dtype == DType::kInt16 ||
         dtype == DType::kInt32 || dtype == DType::kInt64;
}

// Calls `function` with the first element of a tensor of an index dtype.
template <class Function>
auto WithIndices(const Tensor& tensor, Function function) {
  switch (tensor.view().dtype) {
    case DType::kInt8:
      return function(ElementsOf<const int8_t>(tensor));
    case DType::kInt16:
      return function(ElementsOf<const int16_t>(tensor));
    case DType::kInt32:
      return function(ElementsOf<const int32_t>(tensor));
    default:
      return function(ElementsOf<const int64_t>(tensor));
  }
}

int64_t IndexAt(const Tensor& tensor, int64_t position) {
  return WithIndices(tensor,
                     [&](const auto* all) { return int64_t{all[position]}; });
}

bool IndexHolds(DType index, int64_t number) {
  return number >> (Info(index).bits - 1) == 0;
}

absl::Status CheckIndexHolds(std::optional<DType> index, int64_t number,
                             const char* what) {
  if (!index.has_value() || IndexHolds(*index, number)) return absl::OkStatus();
  return OverflowError("a sparse matrix with ", number, " ", what,
                       " is too large for indices of ", Info(*index).name);
}

absl::Status CheckSparsePart(const Tensor& part, const char* name,
                             bool is_index) {
  if (!part) return ValueError("a sparse matrix has no ", name);
  const TensorView& view = part.view();
  if (view.rank() != 1) {
    return ValueError("a sparse matrix's ", name, " must have one axis, not ",
                      view.rank());
  }
  if (is_index ? !IsInteger(view.dtype) : !Info(view.dtype).numeric()) {
    return TypeError("a sparse matrix's ", name, " cannot be of ",
                     Info(view.dtype).name);
  }
  return CheckUnscaled(view, "a sparse matrix");
}

// The checks that read no element.
absl::Status CheckSparseRequest(int64_t rows, int64_t columns,
                                const Tensor& values,
                                const SparseRequire& require) {
  if (std::min(rows, columns) < 0 || std::max(rows, columns) == INT64_MAX)
    return ValueError("no sparse matrix is ", rows, " by ", columns);
  NDBRIDGE_RETURN_IF_ERROR(CheckSparsePart(values, "values", false));
  if (require.index_dtype.has_value() && !IsIndexDType(*require.index_dtype))
    return TypeError("the index dtype must be int8, int16, int32 or int64");
  const DType dtype = require.dtype.value_or(values.view().dtype);
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(dtype, {}));
  if (require.same_dtype && dtype != values.view().dtype) {
    return TypeError("got a sparse matrix of ", Info(values.view().dtype).name,
                     " where one of ", Info(dtype).name, " is required");
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckIndexHolds(require.index_dtype, rows, "rows"));
  return CheckIndexHolds(require.index_dtype, columns, "columns");
}

// Conforms the parts of one matrix, and remembers why it first copied any.
class SparseParts {
 public:
  SparseParts(Waiter waiter, CopyReason reason)
      : waiter_(waiter), reason_(reason) {}

  // Replaces `part` with its first `count` elements, contiguous on the CPU.
  absl::Status Conform(Tensor& part, const char* name, int64_t count,
                       DType dtype, Copy copy, bool writable = false) {
    if (part.view().size() < count) {
      return ValueError("a sparse matrix has ", count, " entries, but only ",
                        part.view().size(), " ", name);
    }
    if (part.view().size() > count) {
      NDBRIDGE_ASSIGN_OR_RETURN(part, Slice(part, {Index::Range(0, count)}));
    }
    NDBRIDGE_RETURN_IF_ERROR(AwaitReady(part, waiter_));
    absl::StatusOr<Tensor> result = ConformSource(part,
                                                  {.dtype = dtype,
                                                   .device = Device{},
                                                   .order = Order::kC,
                                                   .writable = writable,
                                                   .packed = false,
                                                   .copy = copy},
                                                  {}, waiter_);
    if (!result.ok()) {
      return WithContext(result.status(),
                         absl::StrCat("a sparse matrix's ", name));
    }
    if (reason_ == CopyReason::kNone && result->view().data != part.view().data)
      reason_ = result->copy_reason();
    part = *std::move(result);
    return absl::OkStatus();
  }

  // Gives a canonical matrix its dtypes.
  absl::StatusOr<SparseMatrix> Finish(SparseMatrix matrix, DType dtype,
                                      const SparseRequire& require) {
    const int64_t count = matrix.indices.view().size();
    NDBRIDGE_RETURN_IF_ERROR(
        CheckIndexHolds(require.index_dtype, count, "entries"));
    NDBRIDGE_RETURN_IF_ERROR(Conform(matrix.values, "values", count,
                                     require.dtype.value_or(dtype),
                                     require.copy, require.writable));
    const DType index =
        require.index_dtype.value_or(matrix.indices.view().dtype);
    const Copy copy = std::min(require.copy, Copy::kIfNeeded);
    NDBRIDGE_RETURN_IF_ERROR(
        Conform(matrix.indices, "indices", count, index, copy));
    NDBRIDGE_RETURN_IF_ERROR(Conform(matrix.indptr, "indptr",
                                     matrix.indptr.view().size(), index, copy));
    // Writes to the values must not undo the check of the indices.
    for (const Tensor* part : {&matrix.indptr, &matrix.indices}) {
      if (require.writable && Overlap(part->view(), matrix.values.view()))
        return ValueError("a sparse matrix's values overlap its indices");
    }
    matrix.copy_reason = reason_;
    return matrix;
  }

 private:
  Waiter waiter_;
  CopyReason reason_;
};

// Counts the indices that are no greater than the one before them. The result
// is negative if any is outside [0, last]. It uses only sign bits, in loops of
// a fixed length, because every compiler can vectorize that for every width.
template <class Int>
int64_t CountDescents(const Int* indices, int64_t count, int64_t last) {
  if (count == 0) return 0;
  using Bits = std::make_unsigned_t<Int>;
  constexpr int kSign = std::numeric_limits<Int>::digits;
  constexpr int kBatch = 128;
  const auto most = static_cast<Bits>(
      std::min<int64_t>(last, std::numeric_limits<Int>::max()));
  const auto* all = reinterpret_cast<const Bits*>(indices);
  auto outside = static_cast<Bits>(all[0] | (most - all[0]));
  int64_t descents = 0;
  const auto read = [&](const Bits* batch, auto length) {
    Bits signs = 0;
    Bits found = 0;
    for (int k = 0; k < length; ++k) {
      signs |= batch[k] | (most - batch[k]);
      found += static_cast<Bits>(batch[k] - batch[k - 1] - 1) >> kSign;
    }
    outside |= signs;
    descents += found;
  };
  int64_t done = 1;
  for (; count - done >= kBatch; done += kBatch)
    read(all + done, std::integral_constant<int, kBatch>());
  read(all + done, static_cast<int>(count - done));
  return outside >> kSign != 0 ? -1 : descents;
}

// Checks every index. Returns whether they strictly increase within each row of
// CSR, which is so if they descend only where a row starts.
template <class Int>
absl::StatusOr<bool> CheckIndices(const SparseMatrix& matrix,
                                  const Int* indptr) {
  const bool by_row = matrix.format == SparseFormat::kCsr;
  const int64_t outers = by_row ? matrix.rows : matrix.columns;
  const int64_t inners = by_row ? matrix.columns : matrix.rows;
  const Int* indices = ElementsOf<Int>(matrix.indices);
  const int64_t count = matrix.indices.view().size();
  int64_t descents = CountDescents(indices, count, inners - 1);
  for (int64_t k = 0; descents < 0 && k < count; ++k) {
    if (indices[k] < 0 || indices[k] >= inners)
      return IndexOutOfRange(k, !by_row, indices[k], inners);
  }
  int64_t previous = 0;
  for (int64_t i = 1; i <= outers; ++i) {
    const int64_t start = int64_t{indptr[i]};
    if (start < previous) {
      return ValueError("a sparse matrix's indptr decreases from ", previous,
                        " to ", start, " at position ", i);
    }
    if (start > previous && start < count)
      descents -= indices[start] <= indices[start - 1] ? 1 : 0;
    previous = start;
  }
  return descents == 0;
}

// The row of each entry of CSR.
template <class Int>
absl::StatusOr<Tensor> ExpandIndptr(const Tensor& indptr, const Int* starts,
                                    int64_t count) {
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor expanded,
                            Tensor::Allocate(indptr.view().dtype, {count}));
  Int* outer = ElementsOf<Int>(expanded);
  const int64_t outers = indptr.view().size() - 1;
  for (int64_t i = 0, k = 0; i < outers; ++i) {
    const int64_t end =
        i + 1 < outers ? std::min<int64_t>(starts[i + 1], count) : count;
    while (k < end) outer[k++] = static_cast<Int>(i);
  }
  return expanded;
}

// The dtype in which SortEntries can work on indices of dtype `a` and `b`.
DType SortingDType(DType a, DType b, int64_t largest) {
  return a == DType::kInt32 && b == a && IndexHolds(a, largest) ? a
                                                                : DType::kInt64;
}

// ConformEntries for a checked matrix that has no spare elements.
absl::StatusOr<SparseMatrix> RebuildSparse(SparseMatrix matrix,
                                           SparseRequire require,
                                           Waiter waiter) {
  const bool by_row = matrix.format == SparseFormat::kCsr;
  const int64_t count = matrix.indices.view().size();
  const DType index = matrix.indices.view().dtype;
  const DType wide =
      SortingDType(index, index, std::max(matrix.rows, matrix.columns));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor indptr,
      ConformSource(matrix.indptr, {.dtype = wide}, {}, waiter));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor outer,
      wide == DType::kInt32
          ? ExpandIndptr(indptr, ElementsOf<int32_t>(indptr), count)
          : ExpandIndptr(indptr, ElementsOf<int64_t>(indptr), count));
  require.format = require.format.value_or(matrix.format);
  return ConformEntries({.rows = matrix.rows,
                         .columns = matrix.columns,
                         .row = by_row ? outer : matrix.indices,
                         .column = by_row ? matrix.indices : outer,
                         .values = std::move(matrix.values)},
                        require, waiter);
}

}  // namespace

absl::Status CheckEntriesMayMove(const char* why,
                                 const SparseRequire& require) {
  const Require values = {.writable = require.writable, .copy = require.copy};
  return AllowsCopy(values) ? absl::OkStatus()
                            : RefuseCopy(CopyReason::kOrder, why, values);
}

absl::Status IndexOutOfRange(int64_t entry, bool is_row, int64_t index,
                             int64_t length) {
  const char* axis = is_row ? "row" : "column";
  return ValueError("entry ", entry, " of a sparse matrix with ", length, " ",
                    axis, "s is in ", axis, " ", index);
}

absl::StatusOr<SparseMatrix> ConformEntries(const SparseEntries& entries,
                                            const SparseRequire& require,
                                            Waiter waiter) {
  NDBRIDGE_RETURN_IF_ERROR(CheckSparseRequest(entries.rows, entries.columns,
                                              entries.values, require));
  NDBRIDGE_RETURN_IF_ERROR(CheckSparsePart(entries.row, "rows", true));
  NDBRIDGE_RETURN_IF_ERROR(CheckSparsePart(entries.column, "columns", true));
  const TensorView& values = entries.values.view();
  const int64_t count = values.size();
  if (entries.row.view().size() != count ||
      entries.column.view().size() != count) {
    return ValueError("a sparse matrix has ", count, " values, but ",
                      entries.row.view().size(), " row indices and ",
                      entries.column.view().size(), " column indices");
  }
  const DType index =
      SortingDType(entries.row.view().dtype, entries.column.view().dtype,
                   std::max({entries.rows, entries.columns, count}));
  SparseParts parts(waiter, CopyReason::kOrder);
  SparseEntries dense = entries;
  constexpr Copy kCopy = Copy::kIfNeeded;
  NDBRIDGE_RETURN_IF_ERROR(
      parts.Conform(dense.row, "rows", count, index, kCopy));
  NDBRIDGE_RETURN_IF_ERROR(
      parts.Conform(dense.column, "columns", count, index, kCopy));
  NDBRIDGE_RETURN_IF_ERROR(
      parts.Conform(dense.values, "values", count, values.dtype, kCopy));
  absl::StatusOr<SparseMatrix> sorted;
  const auto sort = [&] {
    sorted = SortEntries(dense, require.format.value_or(SparseFormat::kCsr));
    return sorted.status();
  };
  // Getting the GIL back can take longer than sorting a small matrix.
  constexpr int64_t kFew = 1 << 14;
  NDBRIDGE_RETURN_IF_ERROR(count < kFew ? sort() : waiter(sort));
  return parts.Finish(
      *std::move(sorted), values.dtype,
      {.dtype = require.dtype, .index_dtype = require.index_dtype});
}

absl::StatusOr<SparseMatrix> ConformCompressed(const SparseMatrix& matrix,
                                               const SparseRequire& require,
                                               Waiter waiter) {
  NDBRIDGE_RETURN_IF_ERROR(
      CheckSparseRequest(matrix.rows, matrix.columns, matrix.values, require));
  NDBRIDGE_RETURN_IF_ERROR(CheckSparsePart(matrix.indptr, "indptr", true));
  NDBRIDGE_RETURN_IF_ERROR(CheckSparsePart(matrix.indices, "indices", true));
  const bool by_row = matrix.format == SparseFormat::kCsr;
  const bool transposes =
      require.format.value_or(matrix.format) != matrix.format;
  if (transposes) {
    NDBRIDGE_RETURN_IF_ERROR(
        CheckEntriesMayMove(by_row ? "got a CSR matrix where CSC is required"
                                   : "got a CSC matrix where CSR is required",
                            require));
  }
  const int64_t outers = by_row ? matrix.rows : matrix.columns;
  if (matrix.indptr.view().size() != outers + 1) {
    return ValueError("a sparse matrix with ", outers,
                      by_row ? " rows" : " columns", " needs an indptr of ",
                      outers + 1, " elements, not ",
                      matrix.indptr.view().size());
  }

  // A copy that the caller asks for comes first, so that the copy is checked.
  DType index = matrix.indices.view().dtype;
  if (!IsIndexDType(index) || index != matrix.indptr.view().dtype)
    index = DType::kInt64;
  SparseParts parts(waiter, CopyReason::kNone);
  SparseMatrix checked = matrix;
  NDBRIDGE_RETURN_IF_ERROR(
      parts.Conform(checked.indptr, "indptr", outers + 1, index, require.copy));
  const int64_t first = IndexAt(checked.indptr, 0);
  const int64_t count = IndexAt(checked.indptr, outers);
  if (first != 0 || count < 0) {
    return ValueError("a sparse matrix's indptr must rise from 0, but goes ",
                      "from ", first, " to ", count);
  }
  NDBRIDGE_RETURN_IF_ERROR(
      parts.Conform(checked.indices, "indices", count, index, require.copy));
  NDBRIDGE_ASSIGN_OR_RETURN(const bool sorted,
                            WithIndices(checked.indptr, [&](const auto* all) {
                              return CheckIndices(checked, all);
                            }));
  const DType dtype = matrix.values.view().dtype;
  if (sorted && !transposes)
    return parts.Finish(std::move(checked), dtype, require);

  NDBRIDGE_RETURN_IF_ERROR(CheckEntriesMayMove(
      "a sparse matrix has unsorted or duplicate entries (in SciPy, call its "
      "sum_duplicates())",
      require));
  NDBRIDGE_RETURN_IF_ERROR(
      parts.Conform(checked.values, "values", count, dtype, Copy::kIfNeeded));
  return RebuildSparse(std::move(checked), require, waiter);
}

}  // namespace internal

absl::StatusOr<SparseMatrix> ConformSparse(const SparseMatrix& matrix,
                                           const SparseRequire& require) {
  return internal::CatchNoMemory([&] {
    return internal::ConformCompressed(matrix, require, internal::RunDirectly);
  });
}

}  // namespace ndbridge::inline v1
