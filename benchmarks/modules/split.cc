// nanobind in its split mode, where it too calls a shared runtime through a
// table, and uses the limited API.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>

#include "benchmarks/modules/common.h"

namespace nb = nanobind;

NB_MODULE(bench_split, m) {
  using bench::Take;
  using Buffer = std::shared_ptr<float[]>;
  m.def("own_any", Take<nb::ndarray<>>);
  m.def("own_result", [] {
    auto* buffer = new Buffer(bench::kTensor.buffer);
    const nb::capsule owner(
        buffer, [](void* p) noexcept { delete static_cast<Buffer*>(p); });
    return nb::ndarray<nb::numpy, float>(buffer->get(), {16, 16}, owner);
  });
  m.def("own_checked", Take<nb::ndarray<float, nb::c_contig>>);
}
