// Sparse matrices under one binding library, beside its own casters for Eigen.
// It never calls ndb::Import.

#ifdef PROBE_nanobind
#include <nanobind/eigen/sparse.h>
#include <nanobind/stl/vector.h>

#include "ndbridge/ndb/nanobind.h"
namespace lib = nanobind;
#define PROBE_MODULE(m) NB_MODULE(probe_sparse_nanobind, m)
#else
#include <pybind11/eigen.h>
#include <pybind11/stl.h>

#include "ndbridge/ndb/pybind11.h"
namespace lib = pybind11;
#define PROBE_MODULE(m) PYBIND11_MODULE(probe_sparse_pybind11, m)
#endif

#include <cstdint>
#include <utility>
#include <vector>

#include "ndbridge/ndb/eigen_sparse.h"

namespace {

using Csc = Eigen::SparseMatrix<double>;
using Csr = Eigen::SparseMatrix<double, Eigen::RowMajor>;
using ShortCsr = Eigen::SparseMatrix<float, Eigen::RowMajor, int16_t>;
using ndb::As, ndb::Result, ndb::ValueOrThrow;
using Addresses = std::vector<uintptr_t>;

uintptr_t AddressOf(const void* data) {
  return reinterpret_cast<uintptr_t>(data);
}

template <class Matrix>
Addresses AddressesOf(const Matrix& x) {
  return {AddressOf(x.outerIndexPtr()), AddressOf(x.innerIndexPtr()),
          AddressOf(x.valuePtr())};
}

// `name` returns its argument, or raises the reason for refusing it.
template <class T>
void DefineSame(lib::module_& m, const char* name) {
  m.def(name, [](Result<T> x) { return x; });
}

// Column 0 has spare room, and its entries were inserted out of order.
Csc Uncompressed() {
  Csc matrix(3, 2);
  matrix.reserve(Eigen::VectorXi::Constant(2, 3));
  matrix.insert(2, 0) = 1;
  matrix.insert(0, 0) = 2;
  matrix.insert(1, 1) = 3;
  return matrix;
}

void DefineResults(lib::module_& m) {
  m.def("uncompressed", [] { return As(Uncompressed()); });
  m.def("view_of_uncompressed", [](int first) {
    const Csc matrix = Uncompressed();
    return As(Eigen::Ref<const Csc>(matrix.rightCols(2 - first)));
  });
  m.def("temporary", [](const As<Eigen::Map<const Csr>>& x) {
    return As(Eigen::Ref<const Csc>(*x * 2));
  });
  m.def("map_of", [](int column) {
    const int indptr[] = {0, 3};
    const int indices[] = {2, column, 2};
    const double values[] = {1, 2, 4};
    return As(Eigen::Map<const Csr>(1, 3, 3, indptr, indices, values));
  });
  m.def("moved", [](As<Csr> x, lib::handle like) {
    const Addresses before = AddressesOf(*x);
    return lib::make_tuple(
        ValueOrThrow(ndb::SparseToPython(std::move(x), like.ptr())), before);
  });
  m.def("make", [](int64_t rows, int64_t columns, const ndb::Tensor& indptr,
                   const ndb::Tensor& indices, const ndb::Tensor& values) {
    return ndb::SparseMatrix<const double>::Make(rows, columns, indptr, indices,
                                                 values);
  });
}

struct Keeper {
  As<Eigen::Map<const Csr>> matrix;
};

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro chooses that.
PROBE_MODULE(m) {
  DefineSame<As<Csc>>(m, "csc");
  DefineSame<As<const ShortCsr>>(m, "short_csr");
  DefineSame<As<Eigen::Map<const Csr>>>(m, "csr_map");
  DefineSame<As<Eigen::Ref<const Csc>>>(m, "csc_ref");
  DefineSame<ndb::SparseMatrix<const double, int64_t>>(m, "plain");
  DefineSame<ndb::SparseMatrix<const int8_t>>(m, "bytes");
  DefineResults(m);

  m.def("map_addresses",
        [](const As<Eigen::Map<const Csr>>& x) { return AddressesOf(*x); });
  m.def("ref_addresses",
        [](const As<Eigen::Ref<const Csc>>& x) { return AddressesOf(*x); });
  m.def("plain_addresses",
        [](const ndb::SparseMatrix<const double, int64_t>& x) {
          return Addresses{AddressOf(x.indptr()), AddressOf(x.indices()),
                           AddressOf(x.values())};
        });
  m.def("at", [](const As<Eigen::Ref<const Csc>>& x, int row, int column) {
    return x->coeff(row, column);
  });
  m.def("twice", [](Result<As<Eigen::Map<Csr>>> x) {
    ValueOrThrow(std::move(x))->coeffs() *= 2;
  });
  m.def("twice_ref", [](As<Eigen::Ref<Csc>>& x) { x->coeffs() *= 2; });
  m.def("count", [](const std::vector<ndb::SparseMatrix<const double>>& all) {
    int64_t count = 0;
    for (const auto& matrix : all) count += matrix.nnz();
    return count;
  });
  m.def("which", [](const As<ShortCsr>& /*x*/) { return "float"; });
  m.def("which", [](const As<Csc>& /*x*/) { return "double"; });
  m.def("which", [](const ndb::Array<const double>& /*x*/) { return "dense"; });
  m.def("binders_own", [](const Csc& x) { return x.nonZeros(); });

  lib::class_<Keeper>(m, "Keeper").def("get", [](const Keeper& self) -> auto& {
    return self.matrix;
  });
  m.def("keep", [](lib::handle x, bool copy) {
    if (!ndb::Import()) ValueOrThrow(nullptr);
    return Keeper{ValueOrThrow(ndb::SparseFromPython<As<Eigen::Map<const Csr>>>(
        x.ptr(), copy ? NDB_COPY_ALWAYS : NDB_COPY_NEVER))};
  });
}
