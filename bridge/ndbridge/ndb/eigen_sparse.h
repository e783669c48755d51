// Lets you import and export Eigen's SparseMatrix, and a Map or a Ref of one,
// as `ndb::As<T>`. It needs Eigen 3.4 or later. docs/sparse.md has an example.
//
// These work with SparseFromPython and SparseToPython, and as parameters and
// results under nanobind and pybind11. Only the wrapper has a caster, so the
// same module can also use those libraries' own casters for Eigen.
//
// A Map or a Ref is imported as an ndb::SparseMatrix is, and keeps its memory
// alive. An Eigen::SparseMatrix owns its entries, so an import copies them,
// while an export moves them into the result. An As that you make of your own
// Map or Ref has a copy of the entries. A matrix that is exported need not be
// compressed or sorted.
//
// An As may be used on any thread. Eigen's std::bad_alloc reaches the caller.

#ifndef NDBRIDGE_NDB_EIGEN_SPARSE_H_
#define NDBRIDGE_NDB_EIGEN_SPARSE_H_

#include <Python.h>  // Python must come before the standard headers.

#include <Eigen/SparseCore>
#include <algorithm>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/eigen.h"
#include "ndbridge/ndb/sparse.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// The SparseMatrix that matches `M`, an Eigen::SparseMatrix that may be const.
template <class M>
using PlainSparse = SparseMatrix<
    std::conditional_t<std::is_const_v<M>, const typename M::Scalar,
                       typename M::Scalar>,
    typename M::StorageIndex, M::IsRowMajor ? NDB_CSR : NDB_CSC>;

// Eigen has no mutable Map over const indices. It does not write to them.
template <class M>
Eigen::Map<M> MapOfSparse(const PlainSparse<M>& matrix) {
  using Int = typename M::StorageIndex;
  return Eigen::Map<M>(matrix.rows(), matrix.columns(), matrix.nnz(),
                       const_cast<Int*>(matrix.indptr()),
                       const_cast<Int*>(matrix.indices()), matrix.values());
}

// Compresses `from` into `to`, which is new. Eigen's own assignment inserts the
// entries one by one, and needs them sorted.
template <class View, class M>
void CopySparse(const View& from, M& to) {
  const auto* starts = from.outerIndexPtr();
  const auto* counts = from.innerNonZeroPtr();
  to.resize(from.rows(), from.cols());
  auto* indptr = to.outerIndexPtr();
  const Eigen::Index outers = from.outerSize();
  for (Eigen::Index i = 0; i < outers; ++i) {
    indptr[i + 1] = static_cast<typename M::StorageIndex>(
        counts != nullptr ? indptr[i] + counts[i] : starts[i + 1] - starts[0]);
  }
  to.resizeNonZeros(indptr[outers]);
  const Eigen::Index step = counts != nullptr ? 1 : outers;
  for (Eigen::Index i = 0; i < outers; i += step) {
    const Eigen::Index count = indptr[i + step] - indptr[i];
    std::copy_n(from.innerIndexPtr() + starts[i], count,
                to.innerIndexPtr() + indptr[i]);
    std::copy_n(from.valuePtr() + starts[i], count, to.valuePtr() + indptr[i]);
  }
}

template <class M>
PyObject* ExportEigenSparse(const std::shared_ptr<M>& matrix, PyObject* like) {
  matrix->makeCompressed();
  const auto wrap = [&](auto* data, Eigen::Index count) {
    return Tensor::Wrap(std::shared_ptr<M>(matrix), Spec(data, {count}));
  };
  Result<Tensor> parts[] = {
      wrap(matrix->outerIndexPtr(), matrix->outerSize() + 1),
      wrap(matrix->innerIndexPtr(), matrix->nonZeros()),
      wrap(matrix->valuePtr(), matrix->nonZeros())};
  for (const Result<Tensor>& part : parts) {
    if (!part) return part.error().Raise();
  }
  return ExportSparse(M::IsRowMajor ? NDB_CSR : NDB_CSC, matrix->rows(),
                      matrix->cols(), *parts[0], *parts[1], *parts[2], like);
}

// The As of `T`, an Eigen::SparseMatrix that may be const. Eigen 3.4 would copy
// that where it is asked to move it, so this class swaps.
template <class T>
class AsSparseOwner {
  using M = std::remove_const_t<T>;

 public:
  // NOLINTBEGIN(google-explicit-constructor)
  AsSparseOwner(const M& value) { CopySparse(value, value_); }
  AsSparseOwner(M&& value) { value_.swap(value); }
  // NOLINTEND(google-explicit-constructor)
  AsSparseOwner(const AsSparseOwner& other) : AsSparseOwner(other.value_) {}
  // NOLINTNEXTLINE(performance-noexcept-move-constructor): Eigen allocates.
  AsSparseOwner(AsSparseOwner&& other) { value_.swap(other.value_); }

  T& operator*() { return value_; }
  const T& operator*() const { return value_; }
  T* operator->() { return &value_; }
  const T* operator->() const { return &value_; }

  struct Kind {
    static constexpr auto kFormat = M::IsRowMajor ? NDB_CSR : NDB_CSC;
    static constexpr bool kOwns = true;

    static Result<As<T>> Import(PyObject* object, ndb_copy copy, bool casts) {
      if (copy == NDB_COPY_NEVER) {
        return Error(NDB_VALUE_ERROR,
                     "an Eigen::SparseMatrix is always a copy; import a Map");
      }
      const auto plain = SparseAccess::Import<PlainSparse<const M>>(
          object, NDB_COPY_IF_NEEDED, casts);
      if (!plain) return plain.error();
      M value;
      CopySparse(MapOfSparse<const M>(*plain), value);
      return As<T>(std::move(value));
    }

    static PyObject* Export(AsSparseOwner& as, PyObject* like) {
      const auto owner = std::make_shared<M>();
      owner->swap(as.value_);
      return ExportEigenSparse(owner, like);
    }
  };

 private:
  M value_;
};

// The As of `T`, a Map or a Ref of `M`, which may be const.
template <class T, class M>
class AsSparseView {
  using Owner = std::remove_const_t<M>;

 public:
  // NOLINTNEXTLINE(google-explicit-constructor)
  AsSparseView(const T& view) : own_(CopyOf(view)), value_(ViewOf(*own_)) {}
  // For ndbridge's own use.
  AsSparseView(InPlace /*tag*/, PlainSparse<M>&& imported)
      : imported_(std::move(imported)),
        value_(ViewOf(MapOfSparse<M>(*imported_))) {}
  AsSparseView(const AsSparseView&) = default;
  AsSparseView(AsSparseView&&) = default;
  AsSparseView& operator=(const AsSparseView&) = delete;

  T& operator*() { return value_; }
  const T& operator*() const { return value_; }
  T* operator->() { return &value_; }
  const T* operator->() const { return &value_; }

  struct Kind {
    static constexpr auto kFormat = M::IsRowMajor ? NDB_CSR : NDB_CSC;
    static constexpr bool kOwns = false;

    static Result<As<T>> Import(PyObject* object, ndb_copy copy, bool casts) {
      auto plain = SparseAccess::Import<PlainSparse<M>>(object, copy, casts);
      if (!plain) return plain.error();
      return As<T>(InPlace(), *std::move(plain));
    }

    static PyObject* Export(AsSparseView& as, PyObject* like) {
      if (as.imported_) return SparseAccess::Export(*as.imported_, like);
      return ExportEigenSparse(
          as.own_.use_count() == 1 ? as.own_ : CopyOf(as.value_), like);
    }
  };

 private:
  static std::shared_ptr<Owner> CopyOf(const T& view) {
    auto copy = std::make_shared<Owner>();
    CopySparse(view, *copy);
    return copy;
  }

  template <class Compressed>
  static T ViewOf(Compressed&& matrix) {
    using Mapped = std::conditional_t<std::is_constructible_v<T, Owner&>,
                                      Eigen::Map<M>, T>;
    Mapped map(matrix.rows(), matrix.cols(), matrix.nonZeros(),
               matrix.outerIndexPtr(), matrix.innerIndexPtr(),
               matrix.valuePtr());
    return T(map);
  }

  // One of these two has the entries.
  std::optional<PlainSparse<M>> imported_;
  std::shared_ptr<Owner> own_;
  T value_;
};

}  // namespace internal

// These take the place of the As for dense arrays, and of its Traits.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define NDBRIDGE_SPARSE_AS(PARAMETERS, TYPE, Base, ...) \
  template <PARAMETERS>                                 \
  class As<TYPE> : public internal::Base<__VA_ARGS__> { \
   public:                                              \
    using internal::Base<__VA_ARGS__>::Base;            \
  };                                                    \
  template <PARAMETERS>                                 \
  struct Traits<As<TYPE>> {};                           \
  template <PARAMETERS>                                 \
  struct internal::SparseKind<As<TYPE>> : As<TYPE>::Kind {}
// NOLINTEND(bugprone-macro-parentheses)
#define NDBRIDGE_OWNER class S, int kOrder, class Int
#define NDBRIDGE_VIEW NDBRIDGE_OWNER, int kOptions, class Stride
#define NDBRIDGE_MATRIX Eigen::SparseMatrix<S, kOrder, Int>
#define NDBRIDGE_OF(View, Const) \
  Eigen::View<Const NDBRIDGE_MATRIX, kOptions, Stride>

NDBRIDGE_SPARSE_AS(NDBRIDGE_OWNER, NDBRIDGE_MATRIX, AsSparseOwner,
                   NDBRIDGE_MATRIX);
NDBRIDGE_SPARSE_AS(NDBRIDGE_OWNER, const NDBRIDGE_MATRIX, AsSparseOwner,
                   const NDBRIDGE_MATRIX);
NDBRIDGE_SPARSE_AS(NDBRIDGE_VIEW, NDBRIDGE_OF(Map, ), AsSparseView,
                   NDBRIDGE_OF(Map, ), NDBRIDGE_MATRIX);
NDBRIDGE_SPARSE_AS(NDBRIDGE_VIEW, NDBRIDGE_OF(Ref, ), AsSparseView,
                   NDBRIDGE_OF(Ref, ), NDBRIDGE_MATRIX);
NDBRIDGE_SPARSE_AS(NDBRIDGE_VIEW, NDBRIDGE_OF(Map, const), AsSparseView,
                   NDBRIDGE_OF(Map, const), const NDBRIDGE_MATRIX);
NDBRIDGE_SPARSE_AS(NDBRIDGE_VIEW, NDBRIDGE_OF(Ref, const), AsSparseView,
                   NDBRIDGE_OF(Ref, const), const NDBRIDGE_MATRIX);

#undef NDBRIDGE_OF
#undef NDBRIDGE_MATRIX
#undef NDBRIDGE_VIEW
#undef NDBRIDGE_OWNER
#undef NDBRIDGE_SPARSE_AS

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_EIGEN_SPARSE_H_
