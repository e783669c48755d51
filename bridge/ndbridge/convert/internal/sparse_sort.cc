// Putting a sparse matrix's entries in order, and summing duplicates.

#include <algorithm>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndbridge/convert/conform.h"
#include "ndbridge/convert/internal/sparse.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/core/views.h"
#include "ndbridge/platform/internal/arithmetic.h"

namespace ndbridge::inline v1::internal {
namespace {

template <class Int>
struct SortedEntry {
  Int inner;  // Its column in CSR, or -1 once it is known to be a duplicate.
  Int from;   // Its position in the source.
};

// Groups the entries by their row in CSR, and fills in `indptr`.
template <class Int>
absl::Status GroupEntries(const SparseEntries& entries, bool by_row,
                          Int* indptr, std::vector<SortedEntry<Int>>& sorted) {
  const Int* outer = ElementsOf<Int>(by_row ? entries.row : entries.column);
  const Int* inner = ElementsOf<Int>(by_row ? entries.column : entries.row);
  const int64_t outers = by_row ? entries.rows : entries.columns;
  const int64_t inners = by_row ? entries.columns : entries.rows;
  const auto count = static_cast<Int>(sorted.size());
  std::fill_n(indptr, outers + 1, 0);
  for (Int k = 0; k < count; ++k) {
    const Int i = outer[k];
    if (i < 0 || i >= outers) return IndexOutOfRange(k, by_row, i, outers);
    ++indptr[i];
  }
  std::partial_sum(indptr, indptr + outers + 1, indptr);
  // Each group is filled from its end, which leaves `indptr` at its start.
  for (Int k = count; k-- > 0;) {
    const Int i = outer[k];
    const Int j = inner[k];
    if (j < 0 || j >= inners) return IndexOutOfRange(k, !by_row, j, inners);
    if (i < 0 || i >= outers || indptr[i] == 0) break;
    sorted[--indptr[i]] = {j, k};
  }
  if (indptr[0] == 0 && std::is_sorted(indptr, indptr + outers + 1))
    return absl::OkStatus();
  return RuntimeError("a sparse matrix changed while it was being read");
}

// Sorts each group, marks its duplicates, and writes the other indices. Returns
// how many those are, and makes `indptr` count only them.
template <class Int>
Int SortGroups(SortedEntry<Int>* sorted, int64_t outers, Int* indptr,
               Int* indices) {
  const auto before = [](SortedEntry<Int> a, SortedEntry<Int> b) {
    return a.inner != b.inner ? a.inner < b.inner : a.from < b.from;
  };
  Int kept = 0;
  SortedEntry<Int>* entry = sorted;
  for (int64_t i = 1; i <= outers; ++i) {
    SortedEntry<Int>* const end = sorted + indptr[i];
    if (!std::is_sorted(entry, end, before)) std::sort(entry, end, before);
    for (Int previous = -1; entry != end; ++entry) {
      if (entry->inner == previous) {
        entry->inner = -1;
      } else {
        indices[kept++] = previous = entry->inner;
      }
    }
    indptr[i] = kept;
  }
  return kept;
}

template <class Int>
void GatherValues(const std::vector<SortedEntry<Int>>& sorted,
                  const TensorView& values, char* to) {
  const auto gather = [&](auto size) {
    const char* from = static_cast<const char*>(values.data);
    char* next = to;
    for (const SortedEntry<Int>& entry : sorted) {
      std::memcpy(next, from + static_cast<size_t>(entry.from) * size, size);
      next += size;
    }
  };
  const size_t size = Info(values.dtype).itemsize();
  if (size == 4) return gather(std::integral_constant<size_t, 4>());
  if (size == 8) return gather(std::integral_constant<size_t, 8>());
  gather(size);
}

// Adds each duplicate to the entry before it, and closes the gaps. `T` is
// uint8_t for booleans, whose sum is true if either is.
template <class T, class Int>
absl::Status AddDuplicates(const std::vector<SortedEntry<Int>>& sorted,
                           const Tensor& tensor) {
  T* values = ElementsOf<T>(tensor);
  size_t kept = 0;
  for (size_t k = 0; k < sorted.size(); ++k) {
    if (sorted[k].inner >= 0) {
      values[kept++] = values[k];
    } else if constexpr (std::is_same_v<T, uint8_t>) {
      values[kept - 1] |= values[k];
    } else if constexpr (!std::is_integral_v<T>) {
      values[kept - 1] += values[k];
    } else if (AddOverflows(values[kept - 1], values[k], &values[kept - 1])) {
      return OverflowError("the sum of a sparse matrix's duplicate entries ",
                           "does not fit in 64 bits");
    }
  }
  return absl::OkStatus();
}

// `values` is private, and may be replaced by a tensor of a wider dtype.
template <class Int>
absl::Status SumDuplicates(const std::vector<SortedEntry<Int>>& sorted,
                           Tensor& values) {
  const DTypeInfo& info = Info(values.view().dtype);
  const auto add = [&]<class T>(T /*zero*/, DType wide) -> absl::Status {
    NDBRIDGE_ASSIGN_OR_RETURN(values, Conform(values, {.dtype = wide}));
    return AddDuplicates<T>(sorted, values);
  };
  const bool is_complex = info.kind == DTypeKind::kComplex;
  if (IsWideFloat(PartOf(info.dtype))) {
    if (IsForeignFloat(info.dtype))
      return TypeError("this platform cannot add ", info.name);
    using Wide = long double;  // NOLINT(google-runtime-float)
    return is_complex ? add(std::complex<Wide>(), info.dtype)
                      : add(Wide{}, info.dtype);
  }
  switch (info.kind) {
    case DTypeKind::kBool:
      return add(uint8_t{}, DType::kBool);
    case DTypeKind::kUnsigned:
      return add(uint64_t{}, DType::kUInt64);
    case DTypeKind::kSigned:
      return add(int64_t{}, DType::kInt64);
    case DTypeKind::kFloat:
      return add(0.0, DType::kFloat64);
    default:
      return add(std::complex<double>(), DType::kComplex128);
  }
}

template <class Int>
absl::StatusOr<SparseMatrix> SortEntriesAs(const SparseEntries& entries,
                                           SparseFormat format) {
  const bool by_row = format == SparseFormat::kCsr;
  const int64_t outers = by_row ? entries.rows : entries.columns;
  const TensorView& values = entries.values.view();
  const int64_t count = values.size();
  const DType index = entries.row.view().dtype;
  SparseMatrix matrix = {.format = format,
                         .rows = entries.rows,
                         .columns = entries.columns,
                         .copy_reason = CopyReason::kOrder};
  NDBRIDGE_ASSIGN_OR_RETURN(matrix.indptr,
                            Tensor::Allocate(index, {outers + 1}));
  NDBRIDGE_ASSIGN_OR_RETURN(matrix.indices, Tensor::Allocate(index, {count}));
  NDBRIDGE_ASSIGN_OR_RETURN(matrix.values,
                            Tensor::Allocate(values.dtype, {count}));
  std::vector<SortedEntry<Int>> sorted(count);
  Int* indptr = ElementsOf<Int>(matrix.indptr);
  NDBRIDGE_RETURN_IF_ERROR(GroupEntries(entries, by_row, indptr, sorted));
  const Int kept = SortGroups(sorted.data(), outers, indptr,
                              ElementsOf<Int>(matrix.indices));
  GatherValues(sorted, values, ElementsOf<char>(matrix.values));
  if (kept == count) return matrix;
  NDBRIDGE_RETURN_IF_ERROR(SumDuplicates(sorted, matrix.values));
  for (Tensor* part : {&matrix.indices, &matrix.values}) {
    NDBRIDGE_ASSIGN_OR_RETURN(*part, Slice(*part, {Index::Range(0, kept)}));
  }
  return matrix;
}

}  // namespace

absl::StatusOr<SparseMatrix> SortEntries(const SparseEntries& entries,
                                         SparseFormat format) {
  return entries.row.view().dtype == DType::kInt32
             ? SortEntriesAs<int32_t>(entries, format)
             : SortEntriesAs<int64_t>(entries, format);
}

}  // namespace ndbridge::inline v1::internal
