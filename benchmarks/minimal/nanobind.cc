// examples/minimal/twice.cc on nanobind.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>

namespace nb = nanobind;
using Floats = nb::ndarray<nb::numpy, float, nb::c_contig, nb::device::cpu>;

NB_MODULE(twice, m) {
  m.def(
      "twice",
      [](Floats array) {
        for (size_t i = 0; i < array.size(); ++i) array.data()[i] *= 2;
        return array;
      },
      nb::arg().noconvert());
}
