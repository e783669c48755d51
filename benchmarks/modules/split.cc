// nanobind in its split mode, where it too calls a shared runtime through a
// table, and uses the limited API.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>

#include "benchmarks/modules/ndb_casters.h"
#include "ndbridge/ndb/nanobind.h"

namespace nb = nanobind;

template <class T>
using Array = nb::ndarray<const T, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

NB_MODULE(bench_split, m) {
  using bench::Take;
  using Buffer = std::shared_ptr<float[]>;
  bench::DefineTableFunctions(m);
  m.def("own_any", Take<nb::ndarray<>>);
  m.def("own_typed", Take<Array<float>>);
  m.def("own_overloaded", Take<Array<double>>);
  m.def("own_overloaded", Take<Array<float>>);
  m.def("own_result", [] {
    auto* buffer = new Buffer(bench::kTensor.buffer);
    const nb::capsule owner(
        buffer, [](void* p) noexcept { delete static_cast<Buffer*>(p); });
    return nb::ndarray<nb::numpy, float>(buffer->get(), {16, 16}, owner);
  });
  m.def("own_checked", Take<nb::ndarray<float, nb::c_contig>>);
}
