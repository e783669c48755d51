// A scale and a write survive each way from a host to Python and back. As in
// scenarios.cc, each test runs in a process of its own.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ndbridge/core/views.h"
#include "tests/cpp/workers/support.h"
#include "tests/hosts/support.h"

namespace ndbridge::test {
namespace {

// Passes a tensor to the function `name` of tensors.py.
using Route =
    std::function<absl::StatusOr<Value>(const char* name, const Tensor&)>;

absl::StatusOr<Value> ValueOf(const absl::StatusOr<Object>& result) {
  if (!result.ok()) return result.status();
  return result->ToValue();
}

Object TensorsModule() {
  Must(Function::FromScript(TENSORS, "echo"));
  return Must(Object::Import("tensors"));
}

Object TensorsModule(const Worker& worker) {
  Must(worker.FunctionFromScript(TENSORS, "echo"));
  return Must(worker.Import("tensors"));
}

std::map<std::string, Route> Routes(const Interpreter& python,
                                    const Worker& worker) {
  const auto method_of = [](const Object& module) -> Route {
    return [module](const char* name, const Tensor& x) {
      return ValueOf(module.CallMethod(name, {}, {{"x", x}}));
    };
  };
  const auto returned_by = [](const Object& function, const char* name) {
    return ValueOf(
        TensorsModule().CallMethod("from_the_host", {function, name}));
  };
  return {{"a Function",
           [](const char* name, const Tensor& x) {
             return Must(Function::FromScript(TENSORS, name))(x);
           }},
          {"a worker's Function",
           [&](const char* name, const Tensor& x) {
             return Must(worker.FunctionFromScript(TENSORS, name))(x);
           }},
          {"an Object", method_of(TensorsModule())},
          {"a worker's Object", method_of(TensorsModule(worker))},
          {"a host function of Objects",
           [=](const char* name, const Tensor& x) {
             const auto give = [x](const HostArguments&) { return x; };
             return returned_by(Must(MakeFunction("give", give)), name);
           }},
          {"a host function of Values",
           [=, &python, count = 0](const char* name, const Tensor& x) mutable {
             const std::string module = absl::StrCat("host", ++count);
             const auto give = [x](const Tuple&) { return x; };
             EXPECT_THAT(python.AddModule(module, {{"give", give}}), IsOk());
             return returned_by(
                 Must(Must(Object::Import(module)).Attribute("give")), name);
           }}};
}

// It stands for [10, 20].
Tensor Scaled(DType dtype, const Quantization& scale,
              const std::vector<uint8_t>& bytes, bool shared) {
  const Tensor tensor = Must(Tensor::Allocate(
      dtype, {2}, {.packed = bytes.size() == 1, .shared = shared}));
  std::ranges::copy(bytes, static_cast<uint8_t*>(tensor.view().data));
  return Must(WithQuantization(tensor, scale));
}

std::vector<Tensor> ScaledTensors() {
  return {Scaled(DType::kQInt8, {{0.5F}}, {20, 40}, /*shared=*/false),
          Scaled(DType::kUInt8, {{0.5F}, {100}}, {120, 140}, /*shared=*/true),
          Scaled(DType::kInt8, {{1, 4}, {0, 1}, 0}, {10, 6}, /*shared=*/false),
          Scaled(DType::kUInt4, {{5}}, {0x42}, /*shared=*/false)};
}

void ExpectSameTensor(const Tensor& back, const Tensor& sent) {
  EXPECT_EQ(back.view().dtype, sent.view().dtype);
  EXPECT_EQ(back.view().packed, sent.view().packed);
  ASSERT_NE(back.quantization(), nullptr);
  EXPECT_EQ(*back.quantization(), *sent.quantization());
  EXPECT_EQ(*static_cast<uint8_t*>(back.view().data),
            *static_cast<uint8_t*>(sent.view().data));
}

TEST(Host, AScaleGoesToPythonAndComesBack) {
  const Interpreter python =
      Must(Interpreter::Start({.module_paths = {WORKER_PACKAGE}}));
  const Worker worker = NewWorker();
  const auto values = [](const auto& result) {
    return ValuesOf<float>(As<Tensor>(result));
  };
  const auto routes = Routes(python, worker);
  const Object first = Must(MakeFunction(
      "first", [](const HostArguments& in) { return in.positional[0]; }));
  for (const Tensor& x : ScaledTensors()) {
    SCOPED_TRACE(Info(x.view().dtype).name);
    for (const auto& [name, route] : routes) {
      SCOPED_TRACE(name);
      EXPECT_THAT(values(route("real_values", x)), ElementsAre(10, 20));
      ExpectSameTensor(As<Tensor>(route("echo", x)), x);
    }
    for (const Object& module : {TensorsModule(), TensorsModule(worker)}) {
      const Object holder = Must(module.CallMethod("Holder"));
      EXPECT_THAT(holder.SetAttribute("x", x), IsOk());
      EXPECT_THAT(values(holder.CallMethod("real_values")),
                  ElementsAre(10, 20));
      EXPECT_THAT(
          values(holder.CallMethod("real_values", {Dict{{"items", List{x}}}})),
          ElementsAre(10, 20));
      ExpectSameTensor(As<Tensor>(holder.Attribute("x")), x);
    }
    ExpectSameTensor(As<Tensor>(Object::From(x)), x);
    ExpectSameTensor(
        As<Tensor>(TensorsModule().CallMethod("through_the_host", {first, x})),
        x);
  }
}

// NumPy can show packed elements only in a copy.
TEST(Host, AWriteToAPackedTensorIsRefusedAndNotLost) {
  const Interpreter python =
      Must(Interpreter::Start({.module_paths = {WORKER_PACKAGE}}));
  const Worker worker = NewWorker();
  const Tensor packed = Must(
      Tensor::Allocate(DType::kUInt4, {2}, {.packed = true, .shared = true}));
  *static_cast<uint8_t*>(packed.view().data) = 0x21;
  for (const auto& [name, route] : Routes(python, worker)) {
    SCOPED_TRACE(name);
    EXPECT_THAT(route("fill", packed), FailsWith("read-only"));
    EXPECT_THAT(ValuesOf<uint8_t>(As<Tensor>(route("echo", packed))),
                ElementsAre(1, 2));
    const Tensor plain = Filled(2, 0, /*shared=*/true);
    EXPECT_THAT(route("fill", plain), IsOk());
    EXPECT_TRUE(IsAll(plain, 3));
  }
}

}  // namespace
}  // namespace ndbridge::test
