// examples/minimal/twice.cc on pybind11.

#include <pybind11/numpy.h>

namespace py = pybind11;

PYBIND11_MODULE(twice, m) {
  m.def(
      "twice",
      [](py::array_t<float, py::array::c_style> array) {
        float* values = array.mutable_data();
        for (py::ssize_t i = 0; i < array.size(); ++i) values[i] *= 2;
        return array;
      },
      py::arg().noconvert());
}
