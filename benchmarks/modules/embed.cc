// A call from a C++ thread, with one tensor in and one out, and a script's call
// of a host function. Round by round, it prints nanoseconds for each row of
// embedding.py.

#include <pybind11/embed.h>
#include <pybind11/functional.h>
#include <pybind11/numpy.h>

#include <chrono>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <memory>
#include <thread>

#include "benchmarks/modules/common.h"
#include "ndbridge/c/tensors.h"
#include "ndbridge/embed/function.h"
#include "ndbridge/embed/interpreter.h"
#include "ndbridge/embed/object.h"
#include "ndbridge/ndb.h"
#include "ndbridge/ndb/host.h"
#include "ndbridge/python/callback.h"

namespace nd = ndbridge;
namespace py = pybind11;

namespace {

constexpr int kCalls = 2000;

template <class Call>
double Time(Call call) {
  call();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kCalls; ++i) call();
  const std::chrono::duration<double, std::nano> took =
      std::chrono::steady_clock::now() - start;
  return took.count() / kCalls;
}

using ArrayFunction = std::function<py::array_t<float>(py::array_t<float>)>;

// `function` is a py::handle, or an ArrayFunction from pybind11's caster.
template <class Callable>
void CallThroughPybind11(const Callable& function) {
  using Buffer = std::shared_ptr<float[]>;
  const py::gil_scoped_acquire gil;
  auto* buffer = new Buffer(bench::kTensor.buffer);
  const py::capsule owner(buffer,
                          [](void* p) { delete static_cast<Buffer*>(p); });
  const py::array_t<float> result =
      function(py::array_t<float>(bench::kTensor.shape, buffer->get(), owner));
  bench::Use(result.data());
}

double Scale(double x, int32_t times) { return x * times; }

}  // namespace

int main(int /*argc*/, char** argv) {  // NOLINT(bugprone-exception-escape)
  const nd::Interpreter python =
      nd::Interpreter::Start({.module_paths = {argv[1]}}).value();
  const nd::Function ours =
      nd::Function::FromModule("callee", "transpose").value();
  const nd::Tensor input =
      nd::Tensor::Wrap(
          std::shared_ptr(bench::kTensor.buffer),
          {bench::kTensor.buffer.get(), nd::DType::kFloat32, {16, 16}})
          .value();
  const nd::Object object =
      nd::Object::Import("callee").value().Attribute("transpose").value();
  const py::handle theirs = object.get();
  ArrayFunction cast;
  nd::Callback linked;
  ndb::Callback on_table;
  const auto make_callbacks = [&] {
    const py::module_ callee = py::module_::import("callee");
    callee.attr("held") = py::cpp_function(Scale, py::arg("x"), py::arg("n"));
    callee.attr("released") =
        py::cpp_function(Scale, py::arg("x"), py::arg("n"),
                         py::call_guard<py::gil_scoped_release>());
    cast = theirs.cast<ArrayFunction>();
    linked = nd::Callback::FromPython(object.get()).value();
    on_table = *ndb::Callback::FromPython(object.get());
    return absl::OkStatus();
  };
  if (!nd::WithGil(make_callbacks).ok()) return 1;
  const ndb::Tensor handle = nd::ToNdb(input);
  const ndb::Interpreter hosted = ndb::Interpreter::Start().value();
  const ndb::Function through_table =
      hosted.FunctionFromModule("callee", "transpose").value();
  const ndb::Function repeat =
      hosted.FunctionFromModule("callee", "repeat").value();
  const ndb::Error set = hosted.Import("callee").value().SetAttribute(
      "typed", ndb::MakeFunction("typed", Scale, {"x", "n"}).value());
  if (!set.ok()) return 1;

  const auto report = [](auto measure) {
    std::thread([&] { std::cout << measure() << " "; }).join();
  };
  const auto time = [&](auto call) { report([&] { return Time(call); }); };
  for (int round = 0; round < 100; ++round) {
    time([&] { bench::Use(ours(input).value()); });
    time([&] {
      const auto deadline =
          nd::CallOptions::Clock::now() + std::chrono::hours(1);
      bench::Use(ours.CallWith({input}, {deadline}).value());
    });
    time([&] { bench::Use(object(input).value().ToValue().value()); });
    time([&] {
      bench::Use(linked
                     .Call({input}, {{.dtype = nd::DType::kFloat32,
                                      .shape = nd::Dims{16, 16}}})
                     .value());
    });
    time([&] {
      const auto results = on_table.Call(
          {handle}, {ndb::Require().dtype(NDB_FLOAT32).shape({16, 16})});
      if (!results) std::abort();
    });
    time([&] { CallThroughPybind11(theirs); });
    time([&] { CallThroughPybind11(cast); });
    report([&] {
      const py::gil_scoped_acquire kept;
      const py::gil_scoped_release released;
      return Time([&] { CallThroughPybind11(theirs); });
    });
    time([host = hosted.host(), function = through_table.get(), &handle] {
      const ndb_value argument = {.kind = NDB_IS_TENSOR,
                                  .tensor = handle.get()};
      ndb_value result;
      if (host->call(function, &argument, 1, nullptr, &result)) std::abort();
      ndb_value_free(&result);
    });
    time([&] { bench::Use(through_table(handle).value()); });
    for (const char* name : {"typed", "held", "released"})
      report([&] { return repeat(name, kCalls).value().As<double>().value(); });
  }
}
