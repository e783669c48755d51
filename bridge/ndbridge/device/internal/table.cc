#include "ndbridge/device/internal/table.h"

#include "ndbridge/core/internal/errors.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr DeviceTable kHostTable = {
    .memory = Memory::kHost,
    .allocate = [](Device /*device*/, DType dtype, const Dims& shape,
                   const AllocateOptions& options, Stream /*stream*/) {
      return Tensor::Allocate(dtype, shape, options);
    }};

constexpr DeviceTable kForeignTable = {.memory = Memory::kForeign};

// The driver that a bare stream or address is taken to belong to.
const DeviceTable& DefaultDriver() { return kCudaTable; }

}  // namespace

const DeviceTable& TableOf(Device device) {
  switch (device.type) {
    case DeviceType::kCpu:
      return kHostTable;
    case DeviceType::kCuda:
      return kCudaTable;
    case DeviceType::kCudaHost:
      return kCudaHostTable;
    case DeviceType::kCudaManaged:
      return kCudaManagedTable;
  }
  return kForeignTable;
}

bool CanAllocateOn(Device device) {
  const DeviceTable& table = TableOf(device);
  return table.allocate != nullptr &&
         (table.memory == Memory::kGpu || device.index == 0);
}

absl::StatusOr<Tensor> AllocateOnDevice(Device device, DType dtype,
                                        const Dims& shape,
                                        const AllocateOptions& options,
                                        Stream stream) {
  if (!CanAllocateOn(device)) {
    return BufferError("cannot allocate on ", DeviceName(device));
  }
  if (options.shared && device != Device{}) {
    return ValueError("shared memory is on the CPU, not on ",
                      DeviceName(device));
  }
  return TableOf(device).allocate(device, dtype, shape, options, stream);
}

absl::StatusOr<Gpu*> GpuOf(Device device, Stream stream) {
  const DeviceTable& table = TableOf(device);
  return (table.gpu_of != nullptr ? table : DefaultDriver())
      .gpu_of(device, stream);
}

absl::Status CheckCanOrder(Device device, Stream stream) {
  if (stream.handle <= Stream().handle) return absl::OkStatus();
  const absl::Status found = GpuOf(device, stream).status();
  if (!absl::IsUnavailable(found) || !TableOf(device).has_driver())
    return absl::OkStatus();
  return RuntimeError("cannot order the work of stream 0x",
                      absl::Hex(stream.handle),
                      " with that of other streams: ", found.message());
}

absl::StatusOr<Device> DeviceAt(const void* address) {
  return DefaultDriver().device_at(address);
}

}  // namespace ndbridge::inline v1::internal
