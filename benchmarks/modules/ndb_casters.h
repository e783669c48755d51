// The functions that use the casters of ndb.h, for either binding library.

#ifndef BENCHMARKS_MODULES_NDB_CASTERS_H_
#define BENCHMARKS_MODULES_NDB_CASTERS_H_

#include "benchmarks/modules/common.h"
#include "ndbridge/ndb.h"

namespace bench {

// A class of its own, since the other interface has a caster for its base.
struct TableTensor : RuntimeTensor {};

}  // namespace bench

template <>
struct ndb::Traits<bench::TableTensor> {
  static Spec Describe(const bench::TableTensor& t) {
    return {t.buffer.get(), t.shape};
  }
};

namespace bench {

template <class T>
using TableMatrix = ndb::Array<const T, ndb::Rank<2>, NDB_C_ORDER>;

template <class Module>
void DefineTableFunctions(Module& m) {
  m.def("ndb_any", Take<ndb::Tensor>);
  m.def("ndb_typed", Take<TableMatrix<float>>);
  m.def("ndb_overloaded", Take<TableMatrix<double>>);
  m.def("ndb_overloaded", Take<TableMatrix<float>>);
  m.def("ndb_result", [] { return TableTensor{kTensor}; });
}

}  // namespace bench

#endif  // BENCHMARKS_MODULES_NDB_CASTERS_H_
