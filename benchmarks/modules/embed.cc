// A call from a C++ thread, with one tensor in and one out. Prints nanoseconds
// for ndbridge, pybind11, and pybind11 with a kept thread state, round by
// round.

#include <pybind11/embed.h>
#include <pybind11/numpy.h>

#include <chrono>
#include <iostream>
#include <memory>
#include <thread>

#include "benchmarks/modules/common.h"
#include "ndbridge/embed/function.h"
#include "ndbridge/embed/interpreter.h"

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

void CallThroughPybind11(py::handle function) {
  using Buffer = std::shared_ptr<float[]>;
  const py::gil_scoped_acquire gil;
  auto* buffer = new Buffer(bench::kTensor.buffer);
  const py::capsule owner(buffer,
                          [](void* p) { delete static_cast<Buffer*>(p); });
  const py::array_t<float> result =
      function(py::array_t<float>(bench::kTensor.shape, buffer->get(), owner));
  bench::Use(result.data());
}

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
  py::handle theirs;
  std::thread([&] {
    const PyGILState_STATE gil = PyGILState_Ensure();
    theirs =
        py::object(py::module_::import("callee").attr("transpose")).release();
    PyGILState_Release(gil);
  }).join();

  const auto report = [](auto measure) {
    std::thread([&] { std::cout << measure() << " "; }).join();
  };
  for (int round = 0; round < 100; ++round) {
    report([&] { return Time([&] { bench::Use(ours(input).value()); }); });
    report([&] { return Time([&] { CallThroughPybind11(theirs); }); });
    report([&] {
      const py::gil_scoped_acquire kept;
      const py::gil_scoped_release released;
      return Time([&] { CallThroughPybind11(theirs); });
    });
  }
}
