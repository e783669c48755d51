// The same job as minimal_ndbridge.cc, for the comparison of compile times.

#include <pybind11/numpy.h>

PYBIND11_MODULE(minimal_pybind11, m) {
  m.def("identity", [](pybind11::array_t<float> array) { return array; });
}
