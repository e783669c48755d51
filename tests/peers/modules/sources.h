// Tensors that Python cannot make, for any binding library's module.

#ifndef TESTS_PEERS_MODULES_SOURCES_H_
#define TESTS_PEERS_MODULES_SOURCES_H_

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "ndbridge/convert/require.h"
#include "ndbridge/core/tensor.h"

namespace probe {

inline ndbridge::Copy CopyFrom(std::optional<bool> copy) {
  return !copy.has_value() ? ndbridge::Copy::kIfNeeded
         : *copy           ? ndbridge::Copy::kAlways
                           : ndbridge::Copy::kNever;
}

// Four floats on a GPU, at an address that nobody may read.
inline ndbridge::Tensor OnDevice() {
  ndbridge::TensorSpec spec(reinterpret_cast<float*>(4096),
                            ndbridge::DType::kFloat32, {4});
  spec.device = {ndbridge::DeviceType::kCuda, 0};
  return ndbridge::Tensor::Wrap(0, spec).value();
}

// Four floats that are 0 until somebody waits, and 7 afterwards.
inline ndbridge::Tensor Pending(bool fails) {
  struct Event : ndbridge::ReadyEvent {
    absl::Status Wait() const override {
      if (fails) return absl::AbortedError("the producer failed");
      std::fill_n(values, 4, 7);
      return absl::OkStatus();
    }
    alignas(64) mutable float values[4] = {};
    bool fails = false;
  };
  auto event = std::make_shared<Event>();
  event->fails = fails;
  ndbridge::TensorSpec spec(+event->values, ndbridge::DType::kFloat32, {4});
  spec.ready = event;
  return ndbridge::Tensor::Wrap(std::move(event), spec).value();
}

}  // namespace probe

#endif  // TESTS_PEERS_MODULES_SOURCES_H_
