// The Python side of example::Model. The casters do all of the converting.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <string>

#include "examples/onnx/model.h"
#include "ndbridge/adapters/nanobind.h"

namespace nb = nanobind;

// NOLINTNEXTLINE(performance-unnecessary-value-param): nanobind declares it.
NB_MODULE(example_onnx, m) {
  using example::Model;
  using example::Result;
  using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

  nb::class_<Result>(m, "Result")
      .def(
          "get",
          [](const Result& result) {
            return ndbridge::ValueOrThrow(result.get());
          },
          WithoutGil(), "Waits, and returns the outputs by name.");

  nb::class_<Model>(m, "Model")
      .def(nb::init<const std::string&, int>(), nb::arg("path"),
           nb::arg("workers") = 2, WithoutGil())
      .def("submit", &Model::Submit, nb::arg("inputs"),
           "Starts a run on a worker. Leave the inputs unchanged until it "
           "ends.");
}
