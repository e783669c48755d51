// What can be done on each kind of device. The rest of the library asks these
// tables, and names no driver. Any thread.

#ifndef NDBRIDGE_DEVICE_INTERNAL_TABLE_H_
#define NDBRIDGE_DEVICE_INTERNAL_TABLE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "ndbridge/core/device.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/device/internal/gpu.h"

namespace ndbridge::inline v1::internal {

enum class Memory : uint8_t {
  kHost,     // Ordinary memory.
  kPinned,   // The host's, but a GPU can transfer it by itself.
  kGpu,      // Only its own GPU reaches it.
  kManaged,  // The host and every GPU reach it.
  kForeign,  // Of a device that has no driver here. It only passes through.
};

struct DeviceTable {
  Memory memory;
  // As the public AllocateOn. Null if ndbridge cannot allocate there.
  absl::StatusOr<Tensor> (*allocate)(Device device, DType dtype,
                                     const Dims& shape,
                                     const AllocateOptions& options,
                                     Stream stream);
  // GpuOf and DeviceAt, below. Null for a device without a driver.
  absl::StatusOr<Gpu*> (*gpu_of)(Device device, Stream stream);
  absl::StatusOr<Device> (*device_at)(const void* address);
  // Whether other libraries have a driver, even if ndbridge cannot use it. Null
  // for a device without streams.
  bool (*has_driver)();
};

// Each driver's folder defines the tables of its own kinds of device.
extern const DeviceTable kCudaTable;
extern const DeviceTable kCudaHostTable;
extern const DeviceTable kCudaManagedTable;

const DeviceTable& TableOf(Device device);

inline Memory MemoryOf(Device device) {
  return device.type == DeviceType::kCpu ? Memory::kHost
                                         : TableOf(device).memory;
}

inline bool IsGpuMemory(Device device) {
  return MemoryOf(device) == Memory::kGpu;
}

// Whether streams order the work on such memory.
inline bool HasStreams(Device device) {
  const Memory memory = MemoryOf(device);
  return memory == Memory::kGpu || memory == Memory::kManaged;
}

// Whether ndbridge can allocate on `device`. A GPU's index is checked later.
bool CanAllocateOn(Device device);

// The public AllocateOn.
absl::StatusOr<Tensor> AllocateOnDevice(Device device, DType dtype,
                                        const Dims& shape,
                                        const AllocateOptions& options = {},
                                        Stream stream = {});

// The GPU that has the memory of `device`. For any other kind of memory, that
// of `stream`, or of this thread's context, or else the first. Unavailable
// means that this process can have no GPU.
absl::StatusOr<Gpu*> GpuOf(Device device, Stream stream = {});

// Where ndbridge cannot use the driver, other libraries' tensors still pass
// through, and only the legacy stream orders their work. So this fails for any
// other stream, unless the machine has no driver that could run one.
absl::Status CheckCanOrder(Device device, Stream stream);

// Where the driver says that `address` lies; the CPU if it does not know it.
absl::StatusOr<Device> DeviceAt(const void* address);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_DEVICE_INTERNAL_TABLE_H_
