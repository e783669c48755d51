// PrimaryContext's memory and copies.

#ifdef NDBRIDGE_HAS_CUDA

#include <cstddef>
#include <cstdint>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/cuda/internal/primary_context.h"
#include "ndbridge/platform/internal/mutex.h"

namespace ndbridge::inline v1::internal {
namespace {

// A CUDA_MEMCPY3D or a CUDA_MEMCPY3D_PEER of one plane. Within a device, a 2D
// copy may refuse any pitch that is not of the driver's own choosing.
template <class Description>
Description DescribeRows(const Rows& to, const Rows& from, size_t width,
                         size_t count) {
  const auto kind = [](const Rows& rows) {
    return rows.gpu != nullptr ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
  };
  Description copy = {.srcMemoryType = kind(from), .dstMemoryType = kind(to)};
  copy.srcHost = from.data;
  copy.srcDevice = DeviceAddress(from.data);
  copy.srcPitch = from.pitch;
  copy.dstHost = to.data;
  copy.dstDevice = DeviceAddress(to.data);
  copy.dstPitch = to.pitch;
  copy.WidthInBytes = width;
  copy.Height = copy.srcHeight = copy.dstHeight = count;
  copy.Depth = 1;
  return copy;
}

}  // namespace

absl::StatusOr<size_t> PrimaryContext::TotalBytes() {
  size_t total = 0;
  NDBRIDGE_RETURN_IF_ERROR(Check("measure the device", [&] {
    return cu_.DeviceTotalMem(&total, device_);
  }));
  return total;
}

// Our own, because other libraries change the settings of the default pool.
absl::StatusOr<CUmemoryPool> PrimaryContext::Pool() {
  const MutexLock lock(pool_mutex_);
  if (pool_ != nullptr) return pool_;
  CUmemPoolProps properties = {};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device_;
  NDBRIDGE_RETURN_IF_ERROR(
      Call("create a memory pool", cu_.MemPoolCreate, &pool_, &properties));
  // Enabling peer access between contexts does not cover a pool. A device may
  // have a limit on its peers, so each is asked for apart.
  for (int other = 0; other < cu_.device_count; ++other) {
    CUdevice peer = 0;
    int reaches = 0;
    if (other == index() || cu_.DeviceGet(&peer, other) != CUDA_SUCCESS ||
        cu_.DeviceCanAccessPeer(&reaches, peer, device_) != CUDA_SUCCESS ||
        reaches == 0) {
      continue;
    }
    CUmemAccessDesc access = {properties.location,
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    access.location.id = peer;
    Call("open a pool to a peer", cu_.MemPoolSetAccess, pool_, &access,
         size_t{1})
        .IgnoreError();
  }
  return pool_;
}

absl::StatusOr<void*> PrimaryContext::Allocate(size_t bytes, Stream stream) {
  NDBRIDGE_ASSIGN_OR_RETURN(CUmemoryPool pool, Pool());
  CUdeviceptr memory = 0;
  NDBRIDGE_RETURN_IF_ERROR(Check("allocate", [&] {
    return Unsafely([&] {
      return OnStream(stream, cu_.MemAllocFromPoolAsync, &memory, bytes, pool,
                      HandleOf(stream));
    });
  }));
  return reinterpret_cast<void*>(memory);
}

absl::StatusOr<void*> PrimaryContext::AllocateNow(size_t bytes) {
  NDBRIDGE_ASSIGN_OR_RETURN(
      void* memory,
      Allocate(bytes, {reinterpret_cast<uintptr_t>(own_stream_)}));
  absl::Status status = Call("allocate", cu_.StreamSynchronize, own_stream_);
  if (status.ok()) return memory;
  Free(memory);
  return status;
}

absl::StatusOr<void*> PrimaryContext::AllocatePinned(size_t bytes) {
  void* memory = nullptr;
  NDBRIDGE_RETURN_IF_ERROR(Call("allocate pinned memory", cu_.MemHostAlloc,
                                &memory, bytes, CU_MEMHOSTALLOC_PORTABLE));
  return memory;
}

absl::Status PrimaryContext::Register(void* memory, size_t bytes,
                                      bool writable) {
  if (DriverWasForked()) return ForkedError();
  const auto attempt = [&](unsigned flags) {
    return Unsafely([&] {
      return InContext(cu_.MemHostRegister, memory, bytes,
                       CU_MEMHOSTREGISTER_PORTABLE | flags);
    });
  };
  // A registration serves every view of the memory, and not every device can
  // make a read-only one. So that is only for pages that cannot be written.
  const CUresult result = attempt(0);
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  if (result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) {
    return absl::AlreadyExistsError(
        cu_.Error(result, "pin the memory").message());
  }
  if (writable || result == CUDA_ERROR_OUT_OF_MEMORY)
    return cu_.Error(result, "pin the memory");
  return cu_.Check(attempt(CU_MEMHOSTREGISTER_READ_ONLY),
                   "pin read-only memory");
}

bool PrimaryContext::IsPinned(const void* memory, size_t bytes, bool writable) {
  if (DriverWasForked()) return false;
  const auto first = cu_.AllocationAt(memory);
  if (!first.ok() || first->device.type != DeviceType::kCudaHost) return false;
  const auto last =
      cu_.AllocationAt(static_cast<const char*>(memory) + bytes - 1);
  if (!last.ok() || last->device != first->device ||
      last->start != first->start)
    return false;
  unsigned access = 0;
  // A driver that cannot say is taken to have the usual, writable kind.
  return !writable ||
         InContext(cu_.PointerGetAttribute, &access,
                   CU_POINTER_ATTRIBUTE_ACCESS_FLAGS,
                   DeviceAddress(memory)) != CUDA_SUCCESS ||
         access != CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ;
}

void PrimaryContext::Free(void* memory) {
  Call("free", cu_.MemFreeAsync, DeviceAddress(memory), own_stream_)
      .IgnoreError();
  // Only now does the pool give the memory back.
  Call("free", cu_.StreamSynchronize, own_stream_).IgnoreError();
}

void PrimaryContext::FreePinned(void* memory) {
  Call("free", cu_.MemFreeHost, memory).IgnoreError();
}

void PrimaryContext::Unregister(void* memory) {
  Call("unpin", cu_.MemHostUnregister, memory).IgnoreError();
}

absl::Status PrimaryContext::Copy(const Rows& to, const Rows& from,
                                  size_t width, size_t count, Stream stream) {
  return Check("copy", [&] {
    const bool peers =
        to.gpu != nullptr && from.gpu != nullptr && to.gpu != from.gpu;
    const auto context = [](Gpu* gpu) {
      return static_cast<PrimaryContext*>(gpu)->context_;
    };
    if (count == 1) {
      return peers
                 ? OnStream(stream, cu_.MemcpyPeerAsync, DeviceAddress(to.data),
                            context(to.gpu), DeviceAddress(from.data),
                            context(from.gpu), width, HandleOf(stream))
                 : OnStream(stream, cu_.MemcpyAsync, DeviceAddress(to.data),
                            DeviceAddress(from.data), width, HandleOf(stream));
    }
    if (!peers) {
      const auto copy = DescribeRows<CUDA_MEMCPY3D>(to, from, width, count);
      return OnStream(stream, cu_.Memcpy3DAsync, &copy, HandleOf(stream));
    }
    auto copy = DescribeRows<CUDA_MEMCPY3D_PEER>(to, from, width, count);
    copy.srcContext = context(from.gpu);
    copy.dstContext = context(to.gpu);
    return OnStream(stream, cu_.Memcpy3DPeerAsync, &copy, HandleOf(stream));
  });
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_HAS_CUDA
