#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <utility>

#include "benchmarks/modules/common.h"

namespace nb = nanobind;

NB_MODULE(bench_nanobind, m) {
  using Buffer = std::shared_ptr<float[]>;
  m.def("export", [] {
    auto* buffer = new Buffer(bench::kTensor.buffer);
    const nb::capsule owner(
        buffer, [](void* p) noexcept { delete static_cast<Buffer*>(p); });
    return nb::ndarray<nb::numpy, float>(buffer->get(), {16, 16}, owner);
  });
  m.def("own", [](const nb::ndarray<>& array) { bench::Use(array); });
  m.def("own_checked",
        [](const nb::ndarray<float, nb::ndim<2>, nb::c_contig>& array) {
          bench::Use(array);
        });

  static bench::Dropper<nb::ndarray<>> dropper;
  m.def("hold", [](nb::ndarray<> array) { dropper.Add(std::move(array)); });
  m.def("start", [](int batch, int gap_us) { dropper.Start(batch, gap_us); });
  m.def("done", [] { return dropper.done(); });
  m.def("finish", [] { return nb::steal(dropper.Finish()); });
}
