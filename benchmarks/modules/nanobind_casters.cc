#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>

#include "benchmarks/modules/casters.h"
#include "benchmarks/modules/ndb_casters.h"
#include "ndbridge/adapters/nanobind.h"
#include "ndbridge/ndb/nanobind.h"

namespace nb = nanobind;

template <class T>
using Array = nb::ndarray<const T, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

NB_MODULE(bench_nanobind_casters, m) {
  bench::DefineArguments<nb::ndarray<>, Array<float>, Array<double>>(m);
  bench::DefineTableFunctions(m);
  m.def("result", [] { return bench::kTensor; });
  m.def("own_result", [] {
    using Buffer = std::shared_ptr<float[]>;
    auto* buffer = new Buffer(bench::kTensor.buffer);
    const nb::capsule owner(
        buffer, [](void* p) noexcept { delete static_cast<Buffer*>(p); });
    return nb::ndarray<nb::numpy, float>(buffer->get(), {16, 16}, owner);
  });
}
