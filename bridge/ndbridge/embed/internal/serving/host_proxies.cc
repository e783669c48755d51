// What stands for the host's functions, and for its output, in a worker.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ndbridge/convert/conform.h"
#include "ndbridge/convert/copy.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/overlap.h"
#include "ndbridge/embed/internal/host_definitions.h"
#include "ndbridge/embed/internal/output.h"
#include "ndbridge/embed/internal/serving/host_link.h"
#include "ndbridge/worker/internal/remote_hosts.h"
#include "ndbridge/worker/internal/reps.h"

namespace ndbridge::inline v1::internal {
namespace {

// An argument that the host writes to, and its copy in shared memory.
struct StandIn {
  const HostParameter* parameter;
  Tensor original;
  Tensor copy;
};

absl::StatusOr<Tensor> SharedCopyFor(const ndb_require& needs,
                                     const Tensor& tensor) {
  const TensorView& view = tensor.view();
  const bool f = needs.order == NDB_F_ORDER ||
                 (view.HasOrder(Order::kF) && !view.HasOrder(Order::kC));
  return Conform(tensor, {.order = f ? Order::kF : Order::kC,
                          .alignment = needs.alignment,
                          .copy = Copy::kAlways,
                          .shared = true});
}

TensorView WithoutScale(TensorView view) {
  view.scaled = false;
  return view;
}

struct HostProxy {
  absl::StatusOr<ObjectLike> operator()(
      absl::Span<const ObjectLike> given) const {
    Tuple arguments;
    arguments.reserve(given.size());
    for (const ObjectLike& argument : given)
      arguments.push_back(*RepAccess::ValueOf(argument));
    NDBRIDGE_ASSIGN_OR_RETURN(const std::vector<StandIn> stand_ins,
                              ShareOutputs(arguments));
    absl::StatusOr<Value> result =
        link->Ask(offer, function, std::move(arguments));
    // A function that has failed may have written too.
    for (const StandIn& each : stand_ins) {
      NDBRIDGE_RETURN_IF_ERROR(CopyInto(WithoutScale(each.original.view()),
                                        WithoutScale(each.copy.view())));
    }
    if (!result.ok()) return result.status();
    return ObjectLike(*std::move(result));
  }

  absl::StatusOr<std::vector<StandIn>> ShareOutputs(Tuple& arguments) const {
    std::vector<StandIn> stand_ins;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const HostParameter& parameter = parameters[i];
      if (parameter.kind != NDB_IS_TENSOR || parameter.require.writable == 0 ||
          parameter.require.copy == NDB_COPY_ALWAYS) {
        continue;
      }
      auto& tensor = std::get<Tensor>(arguments[i]);
      if (tensor.shared()) continue;
      for (const StandIn& other : stand_ins) {
        if (!Overlap(other.original.view(), tensor.view())) continue;
        return BufferError(
            "arguments '", other.parameter->name, "' and '", parameter.name,
            "' overlap, so the host's writes to one would be lost; allocate "
            "them with ndbridge.empty(shape, dtype, shared=True)");
      }
      NDBRIDGE_ASSIGN_OR_RETURN(Tensor copy,
                                SharedCopyFor(parameter.require, tensor));
      stand_ins.push_back({&parameter, std::exchange(tensor, copy), copy});
    }
    return stand_ins;
  }

  HostLink* link;
  uint32_t offer;
  uint32_t function;
  std::vector<HostParameter> parameters;
};

}  // namespace

absl::Status DefineHostProxies(HostLink& link, uint32_t offer,
                               absl::Span<const Value> values) {
  if (values.empty()) return absl::DataLossError("it names no module");
  NDBRIDGE_ASSIGN_OR_RETURN(const auto module, values[0].As<std::string>());
  NDBRIDGE_ASSIGN_OR_RETURN(std::vector<HostDefinition> definitions,
                            ReadDefinitions(values.subspan(1)));
  uint32_t function = 0;
  for (HostDefinition& each : definitions) {
    each.run =
        HostProxy{&link, offer, function++,
                  each.parameters.value_or(std::vector<HostParameter>())};
  }
  return DefineInPython(module, std::move(definitions), /*may_join=*/true);
}

absl::Status SendOutputToHost(HostLink& link) {
  return CaptureOutputWith([&link](OutputStream stream, std::string_view text) {
    return link.Ask(kOutputOffer, 0, {stream == OutputStream::kStderr, text})
        .status();
  });
}

}  // namespace ndbridge::inline v1::internal
