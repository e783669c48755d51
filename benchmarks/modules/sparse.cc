// A sparse matrix into Eigen, by our casters and by a binding library's own.

#ifdef BENCH_nanobind
#include <nanobind/eigen/sparse.h>

#include "ndbridge/ndb/nanobind.h"
#define BENCH_MODULE(m) NB_MODULE(bench_sparse_nanobind, m)
#else
#include <pybind11/eigen.h>

#include "ndbridge/ndb/pybind11.h"
#define BENCH_MODULE(m) PYBIND11_MODULE(bench_sparse_pybind11, m)
#endif

#include "ndbridge/ndb/eigen_sparse.h"

using Csr = Eigen::SparseMatrix<double, Eigen::RowMajor>;
using Csc = Eigen::SparseMatrix<double>;
using Map = Eigen::Map<const Csr>;

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro chooses that.
BENCH_MODULE(m) {
  m.def("map", [](const ndb::As<Map>& x) { return x->nonZeros(); });
  m.def("csr", [](const ndb::As<Csr>& x) { return x->nonZeros(); });
  m.def("csc", [](const ndb::As<Csc>& x) { return x->nonZeros(); });
  m.def("own_csr", [](const Csr& x) { return x.nonZeros(); });
  m.def("own_csc", [](const Csc& x) { return x.nonZeros(); });
#ifdef BENCH_nanobind
  m.def("own_map", [](const Eigen::Map<Csr>& x) { return x.nonZeros(); });
#endif
}
