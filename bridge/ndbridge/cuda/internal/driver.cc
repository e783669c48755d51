#ifdef NDBRIDGE_HAS_CUDA

#include "ndbridge/cuda/internal/driver.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/device/internal/gpu.h"
#include "ndbridge/platform/internal/libraries.h"

namespace ndbridge::inline v1::internal {
namespace {

template <class Function>
bool Resolve(PFN_cuGetProcAddress_v12000 find, const char* name, int version,
             Function& function) {
  void* address = nullptr;
  // Success with a null address means that the driver lacks the function.
  if (find(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM,
           nullptr) != CUDA_SUCCESS) {
    address = nullptr;
  }
  function = reinterpret_cast<Function>(address);
  return function != nullptr;
}

absl::StatusOr<Driver> Load() {
  const absl::StatusOr<void*> entry =
      LoadSymbol(kCudaDriverFile, "cuGetProcAddress_v2");
  if (!entry.ok()) {
    return WithContext(entry.status(), "no NVIDIA driver is installed");
  }
  const auto find = reinterpret_cast<PFN_cuGetProcAddress_v12000>(*entry);
  if (find == nullptr) {
    return absl::UnavailableError("the NVIDIA driver is older than CUDA 12");
  }
  Driver driver = {};
#define NDBRIDGE_RESOLVE(name, version)                               \
  if (!Resolve(find, "cu" #name, version, driver.name)) {             \
    return absl::UnavailableError("the NVIDIA driver has no cu" #name \
                                  "; libcuda may be only a stub");    \
  }
  NDBRIDGE_DRIVER_FUNCTIONS(NDBRIDGE_RESOLVE)
#undef NDBRIDGE_RESOLVE

  const CUresult started = driver.Init(0);
  if (started == CUDA_ERROR_NOT_INITIALIZED) return ForkedError();
  if (started != CUDA_SUCCESS) {
    return absl::UnavailableError(
        driver.Error(started, "find a device").message());
  }
  NoteDriverInUse();
  int version = 0;
  if (driver.DriverGetVersion(&version) == CUDA_SUCCESS && version >= 12050) {
    Resolve(find, "cuCtxRecordEvent", 12050, driver.CtxRecordEvent);
    Resolve(find, "cuStreamGetCtx", 12050, driver.StreamGetContexts);
  }
  NDBRIDGE_RETURN_IF_ERROR(driver.Check(
      driver.DeviceGetCount(&driver.device_count), "count its devices"));
  driver.device_count = std::min(driver.device_count, kMaxGpus);
  return driver;
}

}  // namespace

absl::Status Driver::Error(CUresult result, const char* doing) const {
  const char* name = nullptr;
  const char* text = nullptr;
  GetErrorName(result, &name);
  GetErrorString(result, &text);
  const std::string message = absl::StrCat(
      "CUDA failed to ", doing, ": ", text != nullptr ? text : "error", " (",
      name != nullptr ? name : absl::StrCat(result), ")");
  return result == CUDA_ERROR_OUT_OF_MEMORY
             ? absl::ResourceExhaustedError(message)
             : absl::InternalError(message);
}

absl::StatusOr<Driver::Allocation> Driver::AllocationAt(
    const void* address) const {
  unsigned type = 0;
  unsigned managed = 0;
  int index = 0;
  Allocation found;
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                 CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                 CU_POINTER_ATTRIBUTE_RANGE_START_ADDR};
  void* values[] = {&type, &managed, &index, &found.start};
  NDBRIDGE_RETURN_IF_ERROR(
      Check(PointerGetAttributes(4, names, values,
                                 reinterpret_cast<CUdeviceptr>(address)),
            "look up an address"));
  if (managed != 0) {
    found.device = {DeviceType::kCudaManaged};
  } else if (type == CU_MEMORYTYPE_DEVICE) {
    found.device = {DeviceType::kCuda, index};
  } else if (type == CU_MEMORYTYPE_HOST) {
    found.device = {DeviceType::kCudaHost};
  }
  return found;
}

absl::StatusOr<const Driver*> LoadDriver() {
  if (DriverWasForked()) return ForkedError();
  static const auto& driver = *new absl::StatusOr<Driver>(Load());
  if (!driver.ok()) return driver.status();
  return &*driver;
}

absl::Status ForkedError() {
  return RuntimeError(
      "CUDA cannot be used in a forked child of a process that had used it; "
      "start the child with multiprocessing's 'spawn' method");
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_HAS_CUDA
