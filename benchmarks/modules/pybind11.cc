#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <memory>
#include <utility>

#include "benchmarks/modules/common.h"

namespace py = pybind11;

PYBIND11_MODULE(bench_pybind11, m) {
  using Buffer = std::shared_ptr<float[]>;
  m.def("export", [] {
    auto* buffer = new Buffer(bench::kTensor.buffer);
    const py::capsule owner(buffer,
                            [](void* p) { delete static_cast<Buffer*>(p); });
    return py::array_t<float>(bench::kTensor.shape, buffer->get(), owner);
  });
  m.def("own", [](const py::array& array) { bench::Use(array); });
  m.def("own_checked", [](const py::array_t<float, py::array::c_style>& array) {
    if (array.ndim() != 2) throw py::value_error("expected a matrix");
    bench::Use(array);
  });

  // pybind11 leaves taking the GIL to its user.
  static bench::Dropper<std::shared_ptr<py::array>> dropper;
  m.def("hold", [](py::array array) {
    dropper.Add({new py::array(std::move(array)), [](py::array* held) {
                   const py::gil_scoped_acquire gil;
                   delete held;
                 }});
  });
  m.def("start", [](int batch, int gap_us) { dropper.Start(batch, gap_us); });
  m.def("done", [] { return dropper.done(); });
  m.def("finish",
        [] { return py::reinterpret_steal<py::object>(dropper.Finish()); });
}
