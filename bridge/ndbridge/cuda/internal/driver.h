// The CUDA driver, loaded at run time. Any thread.

#ifndef NDBRIDGE_CUDA_INTERNAL_DRIVER_H_
#define NDBRIDGE_CUDA_INTERNAL_DRIVER_H_

#include <cuda.h>
#include <cudaTypedefs.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/device.h"

// Each function, with the version that fixes its signature.
#define NDBRIDGE_DRIVER_FUNCTIONS(X)        \
  X(Init, 2000)                             \
  X(GetErrorName, 6000)                     \
  X(GetErrorString, 6000)                   \
  X(DriverGetVersion, 2020)                 \
  X(DeviceGetCount, 2000)                   \
  X(DeviceGet, 2000)                        \
  X(DeviceCanAccessPeer, 4000)              \
  X(DeviceTotalMem, 3020)                   \
  X(DevicePrimaryCtxRetain, 7000)           \
  X(DevicePrimaryCtxGetState, 7000)         \
  X(CtxGetCurrent, 4000)                    \
  X(CtxPushCurrent, 4000)                   \
  X(CtxPopCurrent, 4000)                    \
  X(CtxGetDevice, 2000)                     \
  X(CtxSynchronize, 2000)                   \
  X(StreamCreate, 2000)                     \
  X(StreamGetCtx, 9020)                     \
  X(StreamIsCapturing, 10000)               \
  X(StreamGetCaptureInfo, 11030)            \
  X(StreamWaitEvent, 3020)                  \
  X(StreamSynchronize, 2000)                \
  X(ThreadExchangeStreamCaptureMode, 10010) \
  X(EventCreate, 2000)                      \
  X(EventRecord, 2000)                      \
  X(EventQuery, 2000)                       \
  X(EventSynchronize, 2000)                 \
  X(UserObjectCreate, 11030)                \
  X(UserObjectRelease, 11030)               \
  X(GraphRetainUserObject, 11030)           \
  X(MemPoolCreate, 11020)                   \
  X(MemPoolSetAccess, 11020)                \
  X(MemAllocFromPoolAsync, 11020)           \
  X(MemFreeAsync, 11020)                    \
  X(MemHostAlloc, 2020)                     \
  X(MemFreeHost, 2000)                      \
  X(MemHostRegister, 6050)                  \
  X(MemHostUnregister, 4000)                \
  X(MemcpyAsync, 4000)                      \
  X(MemcpyPeerAsync, 4000)                  \
  X(Memcpy3DAsync, 3020)                    \
  X(Memcpy3DPeerAsync, 4000)                \
  X(PointerGetAttribute, 4000)              \
  X(PointerGetAttributes, 7000)

namespace ndbridge::inline v1::internal {

struct Driver {
#define NDBRIDGE_DECLARE(name, version) PFN_cu##name##_v##version name;
  NDBRIDGE_DRIVER_FUNCTIONS(NDBRIDGE_DECLARE)
#undef NDBRIDGE_DECLARE
  // These two are null before CUDA 12.5.
  CUresult (*CtxRecordEvent)(CUcontext, CUevent);
  CUresult (*StreamGetContexts)(CUstream, CUcontext*, void** green);

  // The context of `stream`. For a green context's stream, that is the primary
  // context which the green one is a part of.
  CUresult ContextOf(CUstream stream, CUcontext* context) const {
    void* green = nullptr;
    return StreamGetContexts != nullptr
               ? StreamGetContexts(stream, context, &green)
               : StreamGetCtx(stream, context);
  }

  // What lies at an address: the CPU, if the driver does not know it.
  struct Allocation {
    Device device;
    CUdeviceptr start = 0;  // Of the allocation or registration around it.
  };
  absl::StatusOr<Allocation> AllocationAt(const void* address) const;

  // The status for `result`. `doing` completes "CUDA failed to ...".
  absl::Status Check(CUresult result, const char* doing) const {
    return result == CUDA_SUCCESS ? absl::OkStatus() : Error(result, doing);
  }
  absl::Status Error(CUresult result, const char* doing) const;

  int device_count;
};

// Loads and initializes the driver once. It is never unloaded.
absl::StatusOr<const Driver*> LoadDriver();

absl::Status ForkedError();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CUDA_INTERNAL_DRIVER_H_
