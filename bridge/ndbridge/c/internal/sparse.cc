// The entries for sparse matrices.

#include "ndbridge/python/sparse.h"

#include <cstdint>
#include <utility>

#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/c/internal/structs.h"
#include "ndbridge/convert/sparse.h"
#include "ndbridge/python/errors.h"

namespace ndbridge::inline v1::internal::c {
namespace {

absl::StatusOr<SparseFormat> ReadSparseFormat(int32_t format) {
  if (format == NDB_CSR) return SparseFormat::kCsr;
  if (format == NDB_CSC) return SparseFormat::kCsc;
  return ValueError(format, " is neither NDB_CSR nor NDB_CSC");
}

// With `takes_over`, the result has the caller's references.
absl::StatusOr<SparseMatrix> ReadSparse(const ndb_sparse* given,
                                        bool takes_over) {
  NDBRIDGE_RETURN_IF_ERROR(NotNull(given, "matrix"));
  NDBRIDGE_ASSIGN_OR_RETURN(const ndb_sparse c, ReadStruct(given, "matrix"));
  const auto part = [&](const ndb_tensor* tensor) {
    return takes_over ? TensorAccess::Adopt(RepOf(tensor)) : TensorOf(tensor);
  };
  SparseMatrix matrix = {.rows = c.rows,
                         .columns = c.columns,
                         .indptr = part(c.indptr),
                         .indices = part(c.indices),
                         .values = part(c.values)};
  NDBRIDGE_ASSIGN_OR_RETURN(matrix.format, ReadSparseFormat(c.format));
  return matrix;
}

absl::StatusOr<SparseRequire> ReadSparseRequire(
    const ndb_sparse_require* given) {
  NDBRIDGE_ASSIGN_OR_RETURN(const ndb_sparse_require c,
                            ReadStruct(given, "require"));
  SparseRequire require = {.writable = c.writable != 0,
                           .same_dtype = c.same_dtype != 0};
  NDBRIDGE_ASSIGN_OR_RETURN(require.copy, ReadCopy(c.copy));
  if (c.format != NDB_ANY_FORMAT) {
    NDBRIDGE_ASSIGN_OR_RETURN(require.format, ReadSparseFormat(c.format));
  }
  if (c.dtype != NDB_ANY_DTYPE) {
    NDBRIDGE_ASSIGN_OR_RETURN(require.dtype, ReadDType(c.dtype));
  }
  if (c.index_dtype != NDB_ANY_DTYPE) {
    NDBRIDGE_ASSIGN_OR_RETURN(require.index_dtype, ReadDType(c.index_dtype));
  }
  return require;
}

// The body of an entry, from a function that takes a SparseRequire.
template <class Function>
ndb_error* SparseEntry(const ndb_sparse_require* given, ndb_sparse* result,
                       Function function) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(result, "result"));
    NDBRIDGE_RETURN_IF_ERROR(CheckOutput(result, "result"));
    NDBRIDGE_ASSIGN_OR_RETURN(const SparseRequire require,
                              ReadSparseRequire(given));
    NDBRIDGE_ASSIGN_OR_RETURN(SparseMatrix matrix, function(require));
    const ndb_sparse ours = {
        .struct_size = sizeof ours,
        .rows = matrix.rows,
        .columns = matrix.columns,
        .indptr = HandleOf(std::move(matrix.indptr)),
        .indices = HandleOf(std::move(matrix.indices)),
        .values = HandleOf(std::move(matrix.values)),
        .format = matrix.format == SparseFormat::kCsr ? NDB_CSR : NDB_CSC,
        .copy_reason = static_cast<int32_t>(matrix.copy_reason)};
    WriteStruct(result, &ours, sizeof ours);
    return absl::OkStatus();
  });
}

}  // namespace

void AddSparseEntries(ndb_api& api) {
  api.conform_sparse = [](const ndb_sparse* given,
                          const ndb_sparse_require* require,
                          ndb_sparse* result) {
    return SparseEntry(
        require, result,
        [&](const SparseRequire& needs) -> absl::StatusOr<SparseMatrix> {
          NDBRIDGE_ASSIGN_OR_RETURN(const SparseMatrix matrix,
                                    ReadSparse(given, /*takes_over=*/false));
          return ConformSparse(matrix, needs);
        });
  };
  api.sparse_from_python = [](PyObject* object,
                              const ndb_sparse_require* require,
                              ndb_sparse* result) {
    return SparseEntry(require, result, [&](const SparseRequire& needs) {
      return SparseFromPython(object, needs);
    });
  };
  api.sparse_to_python = [](const ndb_sparse* given, PyObject* like) {
    absl::StatusOr<SparseMatrix> matrix =
        ReadSparse(given, /*takes_over=*/true);
    return matrix.ok() ? ReturnOrRaise(SparseToPython(*std::move(matrix), like))
                       : Raise(matrix.status());
  };
}

}  // namespace ndbridge::inline v1::internal::c
