// examples/minimal/host.cc, on pybind11.

#include <pybind11/embed.h>
#include <pybind11/numpy.h>

#include <cstdio>

namespace py = pybind11;

int main() {  // NOLINT(bugprone-exception-escape)
  const py::scoped_interpreter python;
  const py::object norm = py::module_::import("numpy.linalg").attr("norm");
  py::array_t<double> vector(2);
  vector.mutable_data()[0] = 3;
  vector.mutable_data()[1] = 4;
  std::printf("the length is %g\n", norm(vector).cast<double>());
}
