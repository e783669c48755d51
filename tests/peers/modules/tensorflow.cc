// Lets pytest hold TF_Tensors, and run ops on them through the eager C API.

#include "ndbridge/adapters/tensorflow.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "ndbridge/adapters/nanobind.h"
#include "tensorflow/c/eager/c_api.h"
#include "tests/peers/modules/sources.h"

namespace nb = nanobind;

namespace {

using ndbridge::Tensor;
using ndbridge::TensorFlowTensor;
using ndbridge::ValueOrThrow;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

struct Held {
  TensorFlowTensor tensor;
};

// Calls a function whose last parameter is a TF_Status*.
template <class Function, class... Arguments>
auto Call(Function function, Arguments... arguments) {
  struct Check {
    ~Check() noexcept(false) {  // NOLINT(bugprone-exception-escape)
      if (TF_GetCode(status.get()) == TF_OK) return;
      throw std::runtime_error(TF_Message(status.get()));
    }
    Owned<TF_Status> status{TF_NewStatus(), TF_DeleteStatus};
  } check;
  return function(arguments..., check.status.get());
}

// Deletes its inputs before the op runs, which invites TensorFlow to reuse
// their memory for the result.
Held RunOp(const std::string& name, const std::vector<Held*>& inputs,
           const std::map<std::string, int>& types) {
  static TFE_Context* const context = [] {
    const Owned<TFE_ContextOptions> options(TFE_NewContextOptions(),
                                            TFE_DeleteContextOptions);
    return Call(TFE_NewContext, options.get());
  }();
  const Owned<TFE_Op> op(Call(TFE_NewOp, context, name.c_str()), TFE_DeleteOp);
  for (Held* input : inputs) {
    TFE_TensorHandle* (*const make)(const TF_Tensor*, TF_Status*) =
        TFE_NewTensorHandle;
    const Owned<TFE_TensorHandle> handle(Call(make, input->tensor.get()),
                                         TFE_DeleteTensorHandle);
    Call(TFE_OpAddInput, op.get(), handle.get());
    input->tensor.reset();
  }
  for (const auto& [attribute, type] : types) {
    TFE_OpSetAttrType(op.get(), attribute.c_str(),
                      static_cast<TF_DataType>(type));
  }
  TFE_TensorHandle* output = nullptr;
  int count = 1;
  Call(TFE_Execute, op.get(), &output, &count);
  const Owned<TFE_TensorHandle> handle(output, TFE_DeleteTensorHandle);
  return {{Call(TFE_TensorHandleResolve, output), TF_DeleteTensor}};
}

std::atomic<int> deallocations = 0;

// Zeros, whose deallocator counts.
Held NewCounted(int type, const std::vector<int64_t>& shape, size_t bytes) {
  void* data = std::aligned_alloc(64, (bytes / 64 + 1) * 64);
  std::memset(data, 0, bytes);
  return {{TF_NewTensor(
               static_cast<TF_DataType>(type), shape.data(),
               static_cast<int>(shape.size()), data, bytes,
               [](void* dying, size_t, void*) {
                 std::free(dying);
                 ++deallocations;
               },
               nullptr),
           TF_DeleteTensor}};
}

}  // namespace

NB_MODULE(probe_tensorflow, m) {
  nb::class_<Held>(m, "Held")
      .def_prop_ro("address",
                   [](const Held& held) {
                     return reinterpret_cast<uintptr_t>(
                         TF_TensorData(held.tensor.get()));
                   })
      .def_prop_ro("type",
                   [](const Held& held) -> int {
                     return TF_TensorType(held.tensor.get());
                   })
      .def("drop_on_worker",
           [](Held& held) { std::thread([&] { held.tensor.reset(); }).join(); })
      .def(
          "take",
          [](Held& held, std::optional<bool> copy) {
            return nb::steal(
                ValueOrThrow(
                    ndbridge::ToPython(ValueOrThrow(ndbridge::FromTensorFlow(
                        held.tensor.release(), probe::CopyFrom(copy)))))
                    .release());
          },
          nb::arg("copy") = nb::none());
  m.def(
      "give",
      [](const Tensor& tensor, std::optional<bool> copy, bool share_read_only) {
        return Held{ValueOrThrow(ndbridge::ToTensorFlow(
            tensor, {probe::CopyFrom(copy), share_read_only}))};
      },
      nb::arg("tensor").none(), nb::arg("copy") = nb::none(),
      nb::arg("share_read_only") = false);
  m.def("give_pending", [](bool fails) {
    return Held{ValueOrThrow(ndbridge::ToTensorFlow(probe::Pending(fails)))};
  });
  m.def("on_device", probe::OnDevice);
  m.def("run", RunOp);
  m.def("counted", NewCounted);
  m.def("deallocations", [] { return deallocations.load(); });
}
