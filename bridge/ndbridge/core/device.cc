#include "ndbridge/core/device.h"

#include <charconv>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/no_memory.h"

namespace ndbridge::inline v1 {
namespace {

// Indexed by DLDeviceType.
constexpr const char* kNames[] = {
    nullptr,   "cpu",          "cuda",     "cuda_host", "opencl",  nullptr,
    nullptr,   "vulkan",       "metal",    "vpi",       "rocm",    "rocm_host",
    "ext_dev", "cuda_managed", "oneapi",   "webgpu",    "hexagon", "maia",
    "trn",     "tpu",          "tpu_host", "ascend"};

}  // namespace

std::string DeviceName(Device device) {
  const auto type = static_cast<uint32_t>(device.type);
  if (type >= std::size(kNames) || kNames[type] == nullptr) {
    return absl::StrCat("device", type, ":", device.index);
  }
  if (device.host_readable() && device.index == 0) return kNames[type];
  return absl::StrCat(kNames[type], ":", device.index);
}

absl::StatusOr<Device> ParseDevice(std::string_view name) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<Device> {
    const size_t colon = name.find(':');
    int32_t index = 0;
    bool index_ok = true;
    if (colon != std::string_view::npos) {
      const char* end = name.data() + name.size();
      const auto parsed = std::from_chars(name.data() + colon + 1, end, index);
      index_ok = parsed.ec == std::errc() && parsed.ptr == end && index >= 0;
    }
    for (size_t type = 0; index_ok && type < std::size(kNames); ++type) {
      if (kNames[type] != nullptr && name.substr(0, colon) == kNames[type]) {
        return Device{static_cast<DeviceType>(type), index};
      }
    }
    return internal::ValueError("unknown device '", std::string(name),
                                "'; expected a name such as 'cpu' or 'cuda:0'");
  });
}

}  // namespace ndbridge::inline v1
