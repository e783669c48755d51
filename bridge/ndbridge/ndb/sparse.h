// SparseMatrix, a checked view of a sparse matrix of SciPy's or torch's, or of
// your own. docs/sparse.md introduces it. With ndb/nanobind.h or
// ndb/pybind11.h, it also works as a parameter and as a result.

#ifndef NDBRIDGE_NDB_SPARSE_H_
#define NDBRIDGE_NDB_SPARSE_H_

#include <Python.h>  // Python must come before the standard headers.

#include <cstdint>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb.h"
#include "ndbridge/ndb/internal/marshallers.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {
struct SparseAccess;
}  // namespace internal

// A sparse matrix in CPU memory, with values of type `T`. In NDB_CSR, row `i`
// has the entries from `indptr()[i]` up to `indptr()[i + 1]`, and `indices()`
// has the column of each. In NDB_CSC, rows and columns change places. The
// indices have been checked: each is in range, and those of a row of NDB_CSR
// strictly increase. `Int` is a signed integer type.
//
// If `T` is const, an import converts a matrix that does not fit the type. If
// not, it fails where it would have to copy the values, because writes to a
// copy would not reach the caller.
//
// A SparseMatrix owns references to its memory, which its copies share. It may
// be copied and destroyed on any thread. After it has been moved from, it may
// only be assigned to or destroyed.
template <class T, class Int = int32_t, ndb_sparse_format kFormat = NDB_CSR>
class SparseMatrix {
  static_assert(std::is_integral_v<Int> && std::is_signed_v<Int>);
  static_assert(kFormat == NDB_CSR || kFormat == NDB_CSC);

 public:
  // Checks three tensors, and converts them as an import would. It may be
  // called on any thread, and fails as `conform_sparse` in c_api.h does.
  static Result<SparseMatrix> Make(int64_t rows, int64_t columns,
                                   const Tensor& indptr, const Tensor& indices,
                                   const Tensor& values) {
    if (indptr.api() != values.api() || indices.api() != values.api())
      return Error(NDB_VALUE_ERROR, "the tensors belong to different runtimes");
    const ndb_sparse parts = {
        sizeof parts,  rows,         columns, indptr.get(),
        indices.get(), values.get(), kFormat, 0};
    return FromEntry(values.api(), &ndb_api::conform_sparse, &parts,
                     NDB_COPY_IF_NEEDED, /*casts=*/true);
  }

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  // The number of entries, which is the length of `indices()` and `values()`.
  int64_t nnz() const { return values_.size(); }

  // The three arrays, which are valid while any copy of this object lives.
  const Int* indptr() const { return indptr_.data(); }
  const Int* indices() const { return indices_.data(); }
  T* values() const { return values_.data(); }

  // Returns the ndb_copy_reason for which any of the three had to be copied, or
  // NDB_REASON_NONE.
  int32_t copy_reason() const { return copy_reason_; }

 private:
  friend struct internal::SparseAccess;
  template <class Element>
  using Part = Array<Element, Rank<1>, NDB_C_ORDER>;

  SparseMatrix() = default;

  template <class Entry, class Source>
  static Result<SparseMatrix> FromEntry(const ndb_api* api, Entry entry,
                                        Source source, ndb_copy copy,
                                        bool casts) {
    const ndb_sparse_require require = {sizeof require,
                                        kFormat,
                                        internal::CheckedDType<T>(),
                                        internal::CheckedDType<Int>(),
                                        std::is_const_v<T> ? 0 : 1,
                                        copy,
                                        casts ? 0 : 1};
    ndb_sparse c = {};
    c.struct_size = sizeof c;
    if (Error error = internal::CallEntry(api, entry, source, &require, &c);
        !error.ok()) {
      return error;
    }
    using Access = internal::ArrayAccess;
    SparseMatrix matrix;
    matrix.rows_ = c.rows;
    matrix.columns_ = c.columns;
    matrix.copy_reason_ = c.copy_reason;
    matrix.indptr_ = *Access::Adopt<Part<const Int>>(Tensor(api, c.indptr));
    matrix.indices_ = *Access::Adopt<Part<const Int>>(Tensor(api, c.indices));
    matrix.values_ = *Access::Adopt<Part<T>>(Tensor(api, c.values));
    return matrix;
  }

  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int32_t copy_reason_ = NDB_REASON_NONE;
  Part<const Int> indptr_;
  Part<const Int> indices_;
  Part<T> values_;
};

// Imports a sparse matrix in any format of SciPy's or torch's as an `S`, which
// is a SparseMatrix or a class of ndb/eigen_sparse.h. Python can still write to
// indices that are shared, so pass NDB_COPY_ALWAYS for a view that you keep. It
// needs the GIL, and fails as `sparse_from_python` in c_api.h does.
template <class S>
Result<S> SparseFromPython(PyObject* object,
                           ndb_copy copy = NDB_COPY_IF_NEEDED) {
  static_assert(internal::kIsSparse<S>);
  return internal::SparseKind<S>::Import(object, copy, /*casts=*/true);
}

// Returns a new reference to a sparse array of SciPy's, or null with a Python
// exception set. If `like` stands for torch, the result is torch's. Pass
// `matrix` with std::move to avoid a copy. It needs the GIL.
// `sparse_to_python` in c_api.h has the details.
template <class S>
PyObject* SparseToPython(S matrix, PyObject* like = nullptr) {
  static_assert(internal::kIsSparse<S>);
  return internal::SparseKind<S>::Export(matrix, like);
}

// Implementation details follow.

namespace internal {

// Takes the tensors over, which are of one runtime.
inline PyObject* ExportSparse(ndb_sparse_format format, int64_t rows,
                              int64_t columns, Tensor& indptr, Tensor& indices,
                              Tensor& values, PyObject* like) {
  const ndb_api* api = values.api();
  if (api == nullptr) return NotImported().Raise();
  const ndb_sparse c = {
      sizeof c,         rows,   columns, indptr.release(), indices.release(),
      values.release(), format, 0};
  return api->sparse_to_python(&c, like);
}

struct SparseAccess {
  template <class S>
  static Result<S> Import(PyObject* object, ndb_copy copy, bool casts) {
    return S::FromEntry(Api(), &ndb_api::sparse_from_python, object, copy,
                        casts);
  }

  template <class T, class Int, ndb_sparse_format kFormat>
  static PyObject* Export(SparseMatrix<T, Int, kFormat>& matrix,
                          PyObject* like) {
    return ExportSparse(kFormat, matrix.rows_, matrix.columns_,
                        ArrayAccess::TensorIn(matrix.indptr_),
                        ArrayAccess::TensorIn(matrix.indices_),
                        ArrayAccess::TensorIn(matrix.values_), like);
  }
};

// A sparse type specializes SparseKind, with these members. Export may move
// from its argument.
template <class T, class Int, ndb_sparse_format kItsFormat>
struct SparseKind<SparseMatrix<T, Int, kItsFormat>> {
  using Matrix = SparseMatrix<T, Int, kItsFormat>;
  static constexpr ndb_sparse_format kFormat = kItsFormat;
  static constexpr bool kOwns = false;  // Whether every import is a copy.

  static Result<Matrix> Import(PyObject* object, ndb_copy copy, bool casts) {
    return SparseAccess::Import<Matrix>(object, copy, casts);
  }
  static PyObject* Export(Matrix& matrix, PyObject* like) {
    return SparseAccess::Export(matrix, like);
  }
};

template <class S>
struct SparseMarshaller : MarshallerOf<S, Form::kSparse> {
  using Sparse = SparseKind<S>;
  static constexpr bool kHasOwnCopy = Sparse::kOwns;
  static constexpr Annotation kAnnotation = [] {
    Annotation annotation;
    annotation.other = Sparse::kFormat == NDB_CSR ? "scipy.sparse.csr_array"
                                                  : "scipy.sparse.csc_array";
    return annotation;
  }();

  template <class Value>
  static Error Import(Value& value, PyObject* object, bool convert) {
    Result<S> matrix = Sparse::Import(
        object, convert || kHasOwnCopy ? NDB_COPY_IF_NEEDED : NDB_COPY_NEVER,
        /*casts=*/convert);
    if (!matrix) return matrix.error();
    value.emplace(*std::move(matrix));
    return {};
  }
  static PyObject* Export(S matrix) { return Sparse::Export(matrix, nullptr); }
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_SPARSE_H_
