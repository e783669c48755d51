#ifdef NDBRIDGE_HAS_CUDA

#include "ndbridge/cuda/internal/context.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/cuda/internal/driver.h"
#include "ndbridge/platform/internal/static_mutex.h"

namespace ndbridge::inline v1::internal {
namespace {

CUstream Handle(Stream stream) {
  return stream.handle == 0 ? CU_STREAM_LEGACY
                            : reinterpret_cast<CUstream>(stream.handle);
}
CUevent Handle(const ReadyEvent& event) {
  return static_cast<CUevent>(event.cuda_event());
}
CUdeviceptr Address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

class PrimaryContext final : public Gpu {
 public:
  PrimaryContext(const Driver& driver, int index)
      : Gpu({DeviceType::kCuda, index}), cu_(driver) {}

  // The context is never released: the last release would reset it under the
  // other libraries that share it.
  absl::Status Open() {
    NDBRIDGE_RETURN_IF_ERROR(
        cu_.Check(cu_.DeviceGet(&device_, index()), "find the device"));
    NDBRIDGE_RETURN_IF_ERROR(cu_.Check(
        cu_.DevicePrimaryCtxRetain(&context_, device_), "open the device"));
    return Call("open the device", cu_.StreamCreate, &free_stream_,
                CU_STREAM_NON_BLOCKING);
  }

  absl::Status CheckStream(Stream stream) override {
    CUcontext context = nullptr;
    NDBRIDGE_RETURN_IF_ERROR(
        Call("use the stream", cu_.StreamGetCtx, Handle(stream), &context));
    if (context == context_) return absl::OkStatus();
    return ValueError(
        "stream 0x", absl::Hex(stream.handle),
        " does not belong to the primary context of cuda:", index());
  }

  absl::StatusOr<Event> Record(Stream stream) override {
    if (DriverWasForked()) return ForkedError();
    auto event = std::make_shared<PooledEvent>(*this);
    NDBRIDGE_RETURN_IF_ERROR(TakeEvent(event->handle));
    absl::Status status =
        Call("record an event", cu_.EventRecord, event->handle, Handle(stream));
    if (status.ok()) return event;
    NDBRIDGE_RETURN_IF_ERROR(CheckStream(stream));  // The likely cause.
    return status;
  }

  absl::Status MakeWait(Stream stream, const ReadyEvent& event) override {
    return Call("make a stream wait", cu_.StreamWaitEvent, Handle(stream),
                Handle(event), 0);
  }

  bool IsPending(const ReadyEvent& event) override {
    return Run(cu_.EventQuery, Handle(event)) == CUDA_ERROR_NOT_READY;
  }

  void Finish() override {
    const std::lock_guard lock(finish_mutex_);
    // Any other error means that the context runs nothing more.
    while (TryToFinish() == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }

  absl::StatusOr<void*> Allocate(size_t bytes, Stream stream) override {
    NDBRIDGE_RETURN_IF_ERROR(CheckStream(stream));
    NDBRIDGE_ASSIGN_OR_RETURN(CUmemoryPool pool, Pool());
    CUdeviceptr memory = 0;
    NDBRIDGE_RETURN_IF_ERROR(Call("allocate", cu_.MemAllocFromPoolAsync,
                                  &memory, bytes, pool, Handle(stream)));
    Reserve(static_cast<int64_t>(bytes));
    return reinterpret_cast<void*>(memory);
  }

  absl::StatusOr<void*> AllocatePinned(size_t bytes) override {
    void* memory = nullptr;
    NDBRIDGE_RETURN_IF_ERROR(Call("allocate pinned memory", cu_.MemHostAlloc,
                                  &memory, bytes, CU_MEMHOSTALLOC_PORTABLE));
    return memory;
  }

  void Free(void* memory, size_t bytes) override {
    Reserve(-static_cast<int64_t>(bytes));
    Run(cu_.MemFreeAsync, Address(memory), free_stream_);
    // Only now does the pool reuse the memory, or give it back.
    Run(cu_.StreamSynchronize, free_stream_);
  }

  void FreePinned(void* memory) override { Run(cu_.MemFreeHost, memory); }

  absl::Status Copy(void* to, const void* from, size_t bytes,
                    Stream stream) override {
    return Call("copy", cu_.MemcpyAsync, Address(to), Address(from), bytes,
                Handle(stream));
  }

  absl::Status CopyFromPeer(void* to, Gpu& peer, const void* from, size_t bytes,
                            Stream stream) override {
    return Call("copy between devices", cu_.MemcpyPeerAsync, Address(to),
                context_, Address(from),
                static_cast<PrimaryContext&>(peer).context_, bytes,
                Handle(stream));
  }

  absl::Status DownloadRows(void* to, const void* from, size_t width,
                            size_t pitch, size_t rows, Stream stream) override {
    if (rows == 1 || pitch > INT32_MAX) {  // The driver's largest pitch.
      for (size_t row = 0; row < rows; ++row) {
        NDBRIDGE_RETURN_IF_ERROR(
            Copy(static_cast<char*>(to) + row * width,
                 static_cast<const char*>(from) + row * pitch, width, stream));
      }
      return absl::OkStatus();
    }
    const CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                .srcDevice = Address(from),
                                .srcPitch = pitch,
                                .dstMemoryType = CU_MEMORYTYPE_HOST,
                                .dstHost = to,
                                .dstPitch = width,
                                .WidthInBytes = width,
                                .Height = rows};
    return Call("copy", cu_.Memcpy2DAsync, &copy, Handle(stream));
  }

 private:
  // Recording an event again does not disturb the streams that wait for it.
  struct PooledEvent final : ReadyEvent {
    explicit PooledEvent(PrimaryContext& context) : owner(context) {}
    ~PooledEvent() override {
      if (handle == nullptr || DriverWasForked()) return;
      const std::lock_guard lock(owner.events_mutex_);
      owner.spare_events_.push_back(handle);  // TakeEvent made room.
    }
    absl::Status Wait() const override {
      return owner.Call("finish its work", owner.cu_.EventSynchronize, handle);
    }
    void* cuda_event() const override { return handle; }

    PrimaryContext& owner;
    CUevent handle = nullptr;
  };

  template <class Function, class... Arguments>
  CUresult Run(Function function, Arguments... arguments) {
    CUresult result = cu_.CtxPushCurrent(context_);
    if (result != CUDA_SUCCESS) return result;
    result = function(arguments...);
    CUcontext popped = nullptr;
    cu_.CtxPopCurrent(&popped);
    return result;
  }

  template <class Function, class... Arguments>
  absl::Status Call(const char* doing, Function function,
                    Arguments... arguments) {
    if (DriverWasForked()) return ForkedError();
    return cu_.Check(Run(function, arguments...), doing);
  }

  absl::Status TakeEvent(CUevent& handle) {
    {
      const std::lock_guard lock(events_mutex_);
      if (!spare_events_.empty()) {
        handle = spare_events_.back();
        spare_events_.pop_back();
        return absl::OkStatus();
      }
      if (++event_count_ > spare_events_.capacity()) {
        spare_events_.reserve(2 * event_count_);
      }
    }
    return Call("create an event", cu_.EventCreate, &handle,
                CU_EVENT_DISABLE_TIMING);
  }

  CUresult TryToFinish() {
    // First an event, because cuCtxSynchronize spins on a core while it waits.
    const bool recorded =
        cu_.CtxRecordEvent != nullptr &&
        (finish_event_ != nullptr ||
         Run(cu_.EventCreate, &finish_event_,
             CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC) ==
             CUDA_SUCCESS) &&
        Run(cu_.CtxRecordEvent, context_, finish_event_) == CUDA_SUCCESS;
    if (recorded && Run(cu_.EventSynchronize, finish_event_) == CUDA_SUCCESS)
      return CUDA_SUCCESS;
    return Run(cu_.CtxSynchronize);
  }

  // Our own, because the default pool keeps nothing for the next transfer, and
  // its settings are shared with other libraries.
  absl::StatusOr<CUmemoryPool> Pool() {
    const std::lock_guard lock(pool_mutex_);
    if (pool_ != nullptr) return pool_;
    size_t total = 0;
    NDBRIDGE_RETURN_IF_ERROR(
        Call("measure the device", cu_.DeviceTotalMem, &total, device_));
    CUmemPoolProps properties = {};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = device_;
    NDBRIDGE_RETURN_IF_ERROR(
        Call("create a memory pool", cu_.MemPoolCreate, &pool_, &properties));
    reserved_ = std::min<size_t>(total / 16, size_t{1} << 30);
    return pool_;
  }

  // The pool's threshold counts the memory in use too, so it follows that.
  void Reserve(int64_t change) {
    const std::lock_guard lock(pool_mutex_);
    reserved_ += change;
    Run(cu_.MemPoolSetAttribute, pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
        &reserved_);
  }

  const Driver& cu_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUstream free_stream_ = nullptr;
  std::mutex events_mutex_;
  std::vector<CUevent> spare_events_;
  size_t event_count_ = 0;
  std::mutex finish_mutex_;
  CUevent finish_event_ = nullptr;
  std::mutex pool_mutex_;
  CUmemoryPool pool_ = nullptr;
  cuuint64_t reserved_ = 0;
};

int IndexOf(const Driver& cu, Stream stream) {
  CUcontext context = nullptr;
  const bool pushed =
      stream.handle > 2 &&
      cu.StreamGetCtx(Handle(stream), &context) == CUDA_SUCCESS &&
      cu.CtxPushCurrent(context) == CUDA_SUCCESS;
  CUdevice index = 0;
  if (cu.CtxGetDevice(&index) != CUDA_SUCCESS) index = 0;
  if (pushed) cu.CtxPopCurrent(&context);
  return index;
}

}  // namespace

absl::StatusOr<Gpu*> CudaGpuOf(Device device, Stream stream) {
  NDBRIDGE_ASSIGN_OR_RETURN(const Driver* cu, LoadDriver());
  const int index =
      device.type == DeviceType::kCuda ? device.index : IndexOf(*cu, stream);
  if (index < 0 || index >= cu->device_count) {
    return ValueError("there is no device cuda:", index, "; CUDA sees ",
                      cu->device_count);
  }
  static constinit std::atomic<Gpu*> gpus[kMaxGpus] = {};
  if (Gpu* gpu = gpus[index]) return gpu;
  static constinit StaticMutex mutex;
  const std::lock_guard lock(mutex);
  if (gpus[index] == nullptr) {
    auto gpu = std::make_unique<PrimaryContext>(*cu, index);
    NDBRIDGE_RETURN_IF_ERROR(gpu->Open());
    gpus[index] = gpu.release();
  }
  return gpus[index].load();
}

absl::StatusOr<Device> CudaDeviceAt(const void* address) {
  NDBRIDGE_ASSIGN_OR_RETURN(const Driver* cu, LoadDriver());
  unsigned type = 0;
  unsigned managed = 0;
  int index = 0;
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                 CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void* values[] = {&type, &managed, &index};
  NDBRIDGE_RETURN_IF_ERROR(
      cu->Check(cu->PointerGetAttributes(3, names, values, Address(address)),
                "look up an address"));
  if (managed != 0) return Device{DeviceType::kCudaManaged};
  if (type == CU_MEMORYTYPE_DEVICE) return Device{DeviceType::kCuda, index};
  return type == CU_MEMORYTYPE_HOST ? Device{DeviceType::kCudaHost} : Device{};
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_HAS_CUDA
