// The Gpu of NVIDIA's driver. primary_context.cc has its streams and events,
// and primary_memory.cc its memory and copies. Any thread.

#ifndef NDBRIDGE_CUDA_INTERNAL_PRIMARY_CONTEXT_H_
#define NDBRIDGE_CUDA_INTERNAL_PRIMARY_CONTEXT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "ndbridge/cuda/internal/driver.h"
#include "ndbridge/device/internal/gpu.h"
#include "ndbridge/platform/internal/mutex.h"

namespace ndbridge::inline v1::internal {

inline CUstream HandleOf(Stream stream) {
  return stream.handle == 0 ? CU_STREAM_LEGACY
                            : reinterpret_cast<CUstream>(stream.handle);
}
inline CUdeviceptr DeviceAddress(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}
inline bool IsDefault(Stream stream) { return stream.handle <= 2; }

class PrimaryContext final : public Gpu {
 public:
  PrimaryContext(const Driver& driver, int index)
      : Gpu({DeviceType::kCuda, index}), cu_(driver) {}

  // The context is never released: the last release would reset it under the
  // other libraries that share it.
  absl::Status Open();

  std::vector<Gpu*> ActiveGpus() override;
  int CountGpus() const override { return cu_.device_count; }
  absl::Status CheckStream(Stream stream) override;
  bool IsCapturing(Stream stream) override;
  bool BarsLegacyStream() override;
  std::optional<uint64_t> CaptureId(Stream stream) override;
  absl::Status CallAfterGraph(Stream stream, void (*function)(void*),
                              void* argument) override;
  absl::StatusOr<Event> Record(Stream stream, bool* is_current) override;
  Event RecordAllWork() override;
  absl::Status MakeWait(Stream stream, const ReadyEvent& event,
                        bool is_current) override;
  bool IsPending(const ReadyEvent& event) override;
  void Finish() override;
  void BesideCaptures(absl::FunctionRef<void()> steps) override;
  void AlwaysBesideCaptures() override;

  absl::StatusOr<size_t> TotalBytes() override;
  absl::StatusOr<void*> Allocate(size_t bytes, Stream stream) override;
  absl::StatusOr<void*> AllocateNow(size_t bytes) override;
  absl::StatusOr<void*> AllocatePinned(size_t bytes) override;
  absl::Status Register(void* memory, size_t bytes, bool writable) override;
  bool IsPinned(const void* memory, size_t bytes, bool writable) override;
  void Free(void* memory) override;
  void FreePinned(void* memory) override;
  void Unregister(void* memory) override;
  absl::Status Copy(const Rows& to, const Rows& from, size_t width,
                    size_t count, Stream stream) override;

 private:
  struct PooledEvent;

  template <class Function, class... Arguments>
  CUresult Pushed(Function function, Arguments... arguments) {
    CUresult result = cu_.CtxPushCurrent(context_);
    if (result != CUDA_SUCCESS) return result;
    result = function(arguments...);
    CUcontext popped = nullptr;
    cu_.CtxPopCurrent(&popped);
    return result;
  }

  // Makes this context current for the call, unless it is.
  template <class Function, class... Arguments>
  CUresult InContext(Function function, Arguments... arguments) {
    CUcontext current = nullptr;
    cu_.CtxGetCurrent(&current);
    return current == context_ ? function(arguments...)
                               : Pushed(function, arguments...);
  }

  static bool MayLackContext(CUresult result) {
    return result == CUDA_ERROR_INVALID_CONTEXT ||
           result == CUDA_ERROR_INVALID_HANDLE;
  }

  // For a call whose stream or event says which context it is for. Whether some
  // context must be current all the same is not documented, so it tries.
  template <class Function, class... Arguments>
  CUresult ByHandle(Function function, Arguments... arguments) {
    const CUresult result = function(arguments...);
    return MayLackContext(result) ? InContext(function, arguments...) : result;
  }

  // A default stream is that of the current context. If that is a green one of
  // this device, the caller's own work is on its stream, so it stays current.
  template <class Function, class... Arguments>
  CUresult OnStream(Stream stream, Function function, Arguments... arguments) {
    if (!IsDefault(stream)) return ByHandle(function, arguments...);
    CUcontext context = nullptr;
    cu_.CtxGetCurrent(&context);
    if (context != nullptr && context != context_)
      cu_.ContextOf(HandleOf(stream), &context);
    return context == context_ ? function(arguments...)
                               : Pushed(function, arguments...);
  }

  // For what cuda.h calls potentially unsafe during a capture.
  template <class Steps>
  CUresult Unsafely(Steps steps) {
    CUresult result = CUDA_SUCCESS;
    BesideCaptures([&] { result = steps(); });
    return result;
  }

  template <class Steps>
  absl::Status Check(const char* doing, Steps steps) {
    if (DriverWasForked()) return ForkedError();
    return cu_.Check(steps(), doing);
  }

  // For the calls that are slow anyway.
  template <class Function, class... Arguments>
  absl::Status Call(const char* doing, Function function,
                    Arguments... arguments) {
    return Check(doing, [&] {
      return Unsafely([&] { return InContext(function, arguments...); });
    });
  }

  absl::Status TakeEvent(CUevent& handle);
  CUresult TryToFinish();
  absl::StatusOr<CUmemoryPool> Pool();

  const Driver& cu_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUstream own_stream_ = nullptr;  // It only allocates and frees.
  Mutex events_mutex_;
  std::vector<CUevent> spare_events_ ABSL_GUARDED_BY(events_mutex_);
  size_t event_count_ ABSL_GUARDED_BY(events_mutex_) = 0;
  Mutex finish_mutex_;
  CUevent finish_event_ ABSL_GUARDED_BY(finish_mutex_) = nullptr;
  Mutex pool_mutex_;
  CUmemoryPool pool_ ABSL_GUARDED_BY(pool_mutex_) = nullptr;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CUDA_INTERNAL_PRIMARY_CONTEXT_H_
