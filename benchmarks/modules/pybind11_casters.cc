#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <memory>

#include "benchmarks/modules/casters.h"
#include "benchmarks/modules/ndb_casters.h"
#include "ndbridge/adapters/pybind11.h"
#include "ndbridge/ndb/pybind11.h"

namespace py = pybind11;

template <class T>
using Array = py::array_t<T, py::array::c_style>;

PYBIND11_MODULE(bench_pybind11_casters, m) {
  bench::DefineArguments<py::array, Array<float>, Array<double>>(m);
  bench::DefineTableFunctions(m);
  m.def("result", [] { return bench::kTensor; });
  m.def("own_result", [] {
    using Buffer = std::shared_ptr<float[]>;
    auto* buffer = new Buffer(bench::kTensor.buffer);
    const py::capsule owner(buffer,
                            [](void* p) { delete static_cast<Buffer*>(p); });
    return py::array_t<float>(bench::kTensor.shape, buffer->get(), owner);
  });
}
