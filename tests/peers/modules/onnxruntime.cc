// Lets pytest hold OrtValues.

#include "ndbridge/adapters/onnxruntime.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <onnxruntime_cxx_api.h>

#include <cstdint>
#include <optional>
#include <thread>
#include <vector>

#include "ndbridge/adapters/nanobind.h"
#include "tests/peers/modules/sources.h"

namespace nb = nanobind;

namespace {

using ndbridge::Tensor;
using ndbridge::ValueOrThrow;

struct HeldValue {
  Ort::Value value;
};

HeldValue Give(const OrtApi& api, const Tensor& tensor,
               ndbridge::RuntimeOptions options = {}) {
  return {Ort::Value(
      ValueOrThrow(ndbridge::ToOnnxRuntime(api, tensor, options)).release())};
}

// The real runtime refuses the value, because it is told of too few bytes.
HeldValue GiveWithFailure(const Tensor& tensor) {
  OrtApi api = Ort::GetApi();
  api.CreateTensorWithDataAndDeleterAsOrtValue =
      [](OrtAllocator* deleter, void* data, size_t /*bytes*/,
         const int64_t* shape, size_t rank, ONNXTensorElementDataType type,
         OrtValue** out) noexcept {
        return Ort::GetApi().CreateTensorWithDataAndDeleterAsOrtValue(
            deleter, data, 1, shape, rank, type, out);
      };
  return Give(api, tensor);
}

// Two floats that the named allocator is said to have made.
HeldValue Located(const char* allocator) {
  static float values[] = {1, 2};
  const Ort::MemoryInfo location(allocator, OrtDeviceAllocator, 0,
                                 OrtMemTypeDefault);
  const int64_t length = 2;
  return {Ort::Value::CreateTensor(location, values, 2, &length, 1)};
}

}  // namespace

NB_MODULE(probe_onnxruntime, m) {
  nb::class_<HeldValue>(m, "HeldValue")
      .def_prop_ro(
          "address",
          [](const HeldValue& held) {
            return reinterpret_cast<uintptr_t>(held.value.GetTensorRawData());
          })
      .def_prop_ro(
          "type",
          [](const HeldValue& held) -> int {
            return held.value.GetTensorTypeAndShapeInfo().GetElementType();
          })
      .def_prop_ro("nbytes",
                   [](const HeldValue& held) {
                     return held.value.GetTensorSizeInBytes();
                   })
      .def("in_sequence",
           [](HeldValue& held) {
             std::vector<Ort::Value> items;
             items.push_back(std::move(held.value));
             return HeldValue{Ort::Value::CreateSequence(items)};
           })
      .def("drop_on_worker",
           [](HeldValue& held) {
             std::thread([&] { Ort::Value(std::move(held.value)); }).join();
           })
      .def(
          "take",
          [](HeldValue& held, std::optional<bool> copy) {
            Tensor tensor = ValueOrThrow(ndbridge::FromOnnxRuntime(
                Ort::GetApi(), held.value.release(), probe::CopyFrom(copy)));
            return nb::steal(
                ValueOrThrow(ndbridge::ToPython(std::move(tensor))).release());
          },
          nb::arg("copy") = nb::none());
  m.def(
      "give",
      [](const Tensor& tensor, std::optional<bool> copy, bool share_read_only) {
        return Give(Ort::GetApi(), tensor,
                    {probe::CopyFrom(copy), share_read_only});
      },
      nb::arg("tensor").none(), nb::arg("copy") = nb::none(),
      nb::arg("share_read_only") = false);
  m.def("give_pending",
        [](bool fails) { return Give(Ort::GetApi(), probe::Pending(fails)); });
  m.def("give_with_failure", GiveWithFailure);
  m.def("on_device", probe::OnDevice);
  m.def("located", Located);
}
