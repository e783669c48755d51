// Modules under one binding library: one of kernels, an operator, and functions
// that run Python code, and two that are malformed. None calls ndb::Import.

#include <chrono>
#include <cmath>
#include <string>

#include "ndbridge/ndb/module.h"
#include "ndbridge/ndb/vectorize.h"

#ifdef PROBE_nanobind
#include "ndbridge/ndb/nanobind.h"
namespace lib = nanobind;
#define PROBE_MODULE(name, m) NB_MODULE(name##_nanobind, m)
#else
#include "ndbridge/ndb/pybind11.h"
namespace lib = pybind11;
#define PROBE_MODULE(name, m) PYBIND11_MODULE(name##_pybind11, m)
#endif

namespace {

ndb::Error Copy(ndb::In<float> x, ndb::Out<float> out) {
  return ndb::CopyInto(out.view(), x.tensor());
}

ndb::Error Times(ndb::In<float> xs, float factor, ndb::Out<float> outs) {
  return ndb::ForEach([factor](float x, float& out) { out = x * factor; }, xs,
                      outs);
}

// It is made before the import, when a time has no dtype yet.
const auto kRepeat =
    ndb::Vectorize([](std::chrono::seconds time, int n) { return time * n; });

struct Line {
  double slope;
};

}  // namespace

PROBE_MODULE(probe_kernels, m) {
  // The signature is gone before the first call.
  m.def("copy",
        ndb::Kernel(std::string("x[... d] -> out[... d]").c_str(), Copy),
        lib::arg("x"), lib::arg("out") = lib::none());
  m.def("copy_without_gil", ndb::Kernel("x -> out", Copy), lib::arg("x"),
        lib::arg("out") = lib::none(),
        lib::call_guard<lib::gil_scoped_release>());
  m.def("power", ndb::Vectorize([](double x, const size_t& n) {
          return std::pow(x, n);
        }),
        lib::arg("x"), lib::arg("n") = 2,
        lib::call_guard<lib::gil_scoped_release>());
  lib::class_<Line>(m, "Line")
      .def(lib::init<double>())
      .def("is_above", ndb::Vectorize([](const Line& line, float x,
                                         lib::handle flip, int y) {
             return (line.slope * x > y) != (flip.ptr() == Py_True);
           }));
  m.def("repeat", kRepeat);
  m.def("rows", [](const ndb::Array<const float, ndb::Shape<-1, 3>>& points) {
    return points.length(0);
  });
  m.def("from_python", [](lib::handle x) {
    ndb::ThrowIfError(ndb::FromPython(x.ptr()).error());
  });
  m.def("borrow", [](lib::handle x) {
    ndb::ThrowIfError(ndb::Borrowed(x.ptr()).error());
  });
  m.def("export_like", [](lib::handle like, const ndb::Tensor& x) {
    return ndb::ValueOrThrow(ndb::ToPythonLike(like.ptr(), x));
  });
  ndb::ThrowIfError(ndb::AddOperators(m.ptr(), [](ndb::Module& operators) {
    operators.Operator("times", "x[...], factor=2 -> out[...]", Times);
  }));
}

PROBE_MODULE(malformed, m) { m.def("copy", ndb::Kernel("x[n -> out", Copy)); }

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro chooses that.
PROBE_MODULE(malformed_operator, m) {
  ndb::ThrowIfError(ndb::AddOperators(m.ptr(), [](ndb::Module& operators) {
    operators.Operator("times", "x[n -> out", Times);
  }));
}
