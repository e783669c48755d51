#ifdef NDBRIDGE_HAS_CUDA

#include "ndbridge/cuda/internal/primary_context.h"

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/platform/internal/mutex.h"

namespace ndbridge::inline v1::internal {
namespace {

CUevent EventHandle(const ReadyEvent& event) {
  return static_cast<CUevent>(event.cuda_event());
}

// Whether this thread's capture mode is the relaxed one, because of us.
constinit thread_local bool is_relaxed = false;

}  // namespace

// Recording an event again does not disturb the streams that wait for it.
struct PrimaryContext::PooledEvent final : ReadyEvent {
  explicit PooledEvent(PrimaryContext& context) : owner(context) {}
  ~PooledEvent() override {
    if (handle == nullptr || DriverWasForked()) return;
    const MutexLock lock(owner.events_mutex_);
    owner.spare_events_.push_back(handle);  // TakeEvent made room.
  }
  absl::Status Wait() const override {
    return owner.Check("finish its work", [&] {
      return owner.Unsafely(
          [&] { return owner.ByHandle(owner.cu_.EventSynchronize, handle); });
    });
  }
  void* cuda_event() const override { return handle; }

  PrimaryContext& owner;
  CUevent handle = nullptr;
};

absl::Status PrimaryContext::Open() {
  NDBRIDGE_RETURN_IF_ERROR(
      cu_.Check(cu_.DeviceGet(&device_, index()), "find the device"));
  NDBRIDGE_RETURN_IF_ERROR(cu_.Check(
      cu_.DevicePrimaryCtxRetain(&context_, device_), "open the device"));
  return Call("open the device", cu_.StreamCreate, &own_stream_,
              CU_STREAM_NON_BLOCKING);
}

std::vector<Gpu*> PrimaryContext::ActiveGpus() {
  std::vector<Gpu*> gpus;
  for (int other = 0; other < cu_.device_count; ++other) {
    unsigned flags = 0;
    int active = 0;
    cu_.DevicePrimaryCtxGetState(other, &flags, &active);
    if (active == 0) continue;  // Opening it would take much of its memory.
    if (const auto gpu = GpuOf({DeviceType::kCuda, other}); gpu.ok())
      gpus.push_back(*gpu);
  }
  return gpus;
}

absl::Status PrimaryContext::CheckStream(Stream stream) {
  CUcontext context = context_;
  NDBRIDGE_RETURN_IF_ERROR(Check("use the stream", [&] {
    return IsDefault(stream) ? CUDA_SUCCESS : ByHandle([&] {
      return cu_.ContextOf(HandleOf(stream), &context);
    });
  }));
  if (context == context_) return absl::OkStatus();
  return ValueError(
      "stream 0x", absl::Hex(stream.handle),
      " does not belong to the primary context of cuda:", index());
}

bool PrimaryContext::IsCapturing(Stream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return HandleOf(stream) != CU_STREAM_LEGACY && !DriverWasForked() &&
         OnStream(stream, cu_.StreamIsCapturing, HandleOf(stream), &status) ==
             CUDA_SUCCESS &&
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

bool PrimaryContext::BarsLegacyStream() {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return !DriverWasForked() &&
         OnStream({}, cu_.StreamIsCapturing, CU_STREAM_LEGACY, &status) ==
             CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

std::optional<uint64_t> PrimaryContext::CaptureId(Stream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  if (DriverWasForked() ||
      OnStream(stream, cu_.StreamGetCaptureInfo, HandleOf(stream), &status, &id,
               nullptr, nullptr, nullptr) != CUDA_SUCCESS ||
      status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
    return std::nullopt;
  }
  return id;
}

absl::Status PrimaryContext::CallAfterGraph(Stream stream,
                                            void (*function)(void*),
                                            void* argument) {
  CUuserObject object = nullptr;
  absl::Status status =
      Call("create a user object", cu_.UserObjectCreate, &object, argument,
           function, 1U, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  if (!status.ok()) {
    function(argument);
    return status;
  }
  status = Call("keep memory for the graph that is being captured", [&] {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph graph = nullptr;
    const CUresult result = cu_.StreamGetCaptureInfo(
        HandleOf(stream), &capture, nullptr, &graph, nullptr, nullptr);
    if (result != CUDA_SUCCESS) return result;
    return capture == CU_STREAM_CAPTURE_STATUS_ACTIVE
               ? cu_.GraphRetainUserObject(graph, object, 1,
                                           CU_GRAPH_USER_OBJECT_MOVE)
               : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  });
  if (!status.ok()) {
    Call("release a user object", cu_.UserObjectRelease, object, 1U)
        .IgnoreError();
  }
  return status;
}

absl::StatusOr<Event> PrimaryContext::Record(Stream stream, bool* is_current) {
  if (DriverWasForked()) return ForkedError();
  auto event = std::make_shared<PooledEvent>(*this);
  NDBRIDGE_RETURN_IF_ERROR(TakeEvent(event->handle));
  // It refuses another context's stream, so a default stream needs no check.
  CUresult result = cu_.EventRecord(event->handle, HandleOf(stream));
  if (is_current != nullptr)
    *is_current = result == CUDA_SUCCESS && IsDefault(stream);
  if (MayLackContext(result))
    result = InContext(cu_.EventRecord, event->handle, HandleOf(stream));
  if (result == CUDA_SUCCESS) return event;
  NDBRIDGE_RETURN_IF_ERROR(CheckStream(stream));  // The likely cause.
  return cu_.Error(result, "record an event");
}

Event PrimaryContext::RecordAllWork() {
  if (cu_.CtxRecordEvent == nullptr || DriverWasForked()) return nullptr;
  auto event = std::make_shared<PooledEvent>(*this);
  return TakeEvent(event->handle).ok() &&
                 ByHandle(cu_.CtxRecordEvent, context_, event->handle) ==
                     CUDA_SUCCESS
             ? event
             : nullptr;
}

absl::Status PrimaryContext::MakeWait(Stream stream, const ReadyEvent& event,
                                      bool is_current) {
  return Check("make a stream wait", [&] {
    return is_current
               ? cu_.StreamWaitEvent(HandleOf(stream), EventHandle(event), 0)
               : OnStream(stream, cu_.StreamWaitEvent, HandleOf(stream),
                          EventHandle(event), 0);
  });
}

bool PrimaryContext::IsPending(const ReadyEvent& event) {
  return Unsafely([&] {
           return ByHandle(cu_.EventQuery, EventHandle(event));
         }) == CUDA_ERROR_NOT_READY;
}

void PrimaryContext::Finish() {
  // Any other error means that the context runs nothing more.
  while (Unsafely([&] { return TryToFinish(); }) ==
         CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void PrimaryContext::BesideCaptures(absl::FunctionRef<void()> steps) {
  if (is_relaxed) return steps();
  struct Relaxed {
    ~Relaxed() {
      cu.ThreadExchangeStreamCaptureMode(&mode);
      is_relaxed = false;
    }
    const Driver& cu;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  } relaxed = {cu_};
  cu_.ThreadExchangeStreamCaptureMode(&relaxed.mode);
  is_relaxed = true;
  steps();
}

void PrimaryContext::AlwaysBesideCaptures() {
  if (std::exchange(is_relaxed, true)) return;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  cu_.ThreadExchangeStreamCaptureMode(&mode);
}

absl::Status PrimaryContext::TakeEvent(CUevent& handle) {
  {
    const MutexLock lock(events_mutex_);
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

CUresult PrimaryContext::TryToFinish() {
  // First an event, because cuCtxSynchronize spins on a core while it waits.
  const MutexLock lock(finish_mutex_);
  const bool recorded =
      cu_.CtxRecordEvent != nullptr &&
      (finish_event_ != nullptr ||
       InContext(cu_.EventCreate, &finish_event_,
                 CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC) ==
           CUDA_SUCCESS) &&
      ByHandle(cu_.CtxRecordEvent, context_, finish_event_) == CUDA_SUCCESS;
  if (recorded && ByHandle(cu_.EventSynchronize, finish_event_) == CUDA_SUCCESS)
    return CUDA_SUCCESS;
  return InContext(cu_.CtxSynchronize);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_HAS_CUDA
