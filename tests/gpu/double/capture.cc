#include "tests/gpu/double/capture.h"

#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>

namespace cuda_double {

struct Capture {
  unsigned long long id;
  Stream* origin;
  CUstreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  bool invalidated = false;
  bool ended = false;
  Graph graph = {};
  // For each stream in it, how many nodes of each stream it follows.
  std::map<Stream*, std::map<Stream*, int>> streams = {};
};

namespace {

std::mutex& capture_mutex = *new std::mutex;
auto& capturing = *new std::map<Stream*, std::shared_ptr<Capture>>;
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

std::shared_ptr<Capture> CaptureOf(Stream* stream) {
  const auto found = capturing.find(stream);
  return found != capturing.end() ? found->second : nullptr;
}

template <class Forbids>
CUresult Invalidate(CUresult error, Forbids forbids) {
  CUresult result = CUDA_SUCCESS;
  for (const auto& [stream, capture] : capturing) {
    if (!forbids(*stream, *capture)) continue;
    capture->invalidated = true;
    result = error;
  }
  return result;
}

CUresult Invalidate(CUresult error, Capture& capture) {
  capture.invalidated = true;
  return error;
}

bool BlocksLegacy(const Stream& other, Stream* stream) {
  return stream == FindStream(nullptr, stream->device) && other.blocking &&
         other.device == stream->device;
}

CUresult CheckUse(Stream* stream) {
  if (const auto capture = CaptureOf(stream); capture && capture->invalidated)
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  return Invalidate(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                    [&](const Stream& other, const Capture&) {
                      return BlocksLegacy(other, stream);
                    });
}

}  // namespace

CUresult BeginCapture(Stream* stream, CUstreamCaptureMode mode) {
  const std::lock_guard lock(capture_mutex);
  static unsigned long long last_id = 0;
  if (stream == FindStream(nullptr, stream->device))
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (CaptureOf(stream)) return CUDA_ERROR_ILLEGAL_STATE;
  auto capture = std::make_shared<Capture>(Capture{++last_id, stream, mode});
  capture->streams[stream];
  capturing[stream] = std::move(capture);
  return CUDA_SUCCESS;
}

CUresult EndCapture(Stream* stream, Graph** graph) {
  const std::lock_guard lock(capture_mutex);
  *graph = nullptr;
  const auto capture = CaptureOf(stream);
  if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
  if (capture->origin != stream) return CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
  capture->ended = true;
  Graph captured = std::move(capture->graph);
  bool joined = true;
  for (auto& [member, follows] : capture->streams) {
    joined &= capture->streams[stream][member] == follows[member];
    capturing.erase(member);
  }
  if (capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  if (!joined) return CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  *graph = new Graph(std::move(captured));
  return CUDA_SUCCESS;
}

CUresult CaptureStatus(Stream* stream, CUstreamCaptureStatus* status,
                       unsigned long long* id) {
  const std::lock_guard lock(capture_mutex);
  for (const auto& [other, capture] : capturing) {
    if (BlocksLegacy(*other, stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  }
  const auto capture = CaptureOf(stream);
  *status = !capture               ? CU_STREAM_CAPTURE_STATUS_NONE
            : capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                   : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (capture && id != nullptr) *id = capture->id;
  return CUDA_SUCCESS;
}

Graph* CapturedGraph(Stream* stream) {
  const std::lock_guard lock(capture_mutex);
  const auto capture = CaptureOf(stream);
  return capture ? &capture->graph : nullptr;
}

void ExchangeCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
}

CUresult Enqueue(Stream* stream, std::function<void()> run) {
  const std::lock_guard lock(capture_mutex);
  if (const CUresult error = CheckUse(stream)) return error;
  if (const auto capture = CaptureOf(stream)) {
    capture->graph.nodes.push_back(std::move(run));
    ++capture->streams[stream][stream];
  } else {
    Submit(stream, std::move(run));
  }
  return CUDA_SUCCESS;
}

CUresult Record(Event& event, Stream* stream) {
  const std::lock_guard lock(capture_mutex);
  if (stream->device != event.device) return CUDA_ERROR_INVALID_HANDLE;
  if (const CUresult error = CheckUse(stream)) return error;
  event.capture = CaptureOf(stream);
  if (event.capture) {
    event.follows = event.capture->streams[stream];
  } else {
    event.points = {Submit(stream, {})};
  }
  return CUDA_SUCCESS;
}

CUresult Wait(Stream* stream, const Event& event) {
  const std::lock_guard lock(capture_mutex);
  if (const CUresult error = CheckUse(stream)) return error;
  const auto capture = CaptureOf(stream);
  if (!event.capture) {
    if (capture)
      return Invalidate(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, *capture);
    Submit(stream, {}, event.points);
    return CUDA_SUCCESS;
  }
  if (event.capture->ended) return CUDA_ERROR_INVALID_VALUE;
  if (capture && capture != event.capture) {
    event.capture->invalidated = true;
    return Invalidate(CUDA_ERROR_STREAM_CAPTURE_MERGE, *capture);
  }
  if (stream == FindStream(nullptr, stream->device))
    return Invalidate(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, *event.capture);
  capturing[stream] = event.capture;
  std::map<Stream*, int>& follows = event.capture->streams[stream];
  for (const auto& [other, count] : event.follows)
    follows[other] = std::max(follows[other], count);
  return CUDA_SUCCESS;
}

CUresult CheckUnsafe() {
  const std::lock_guard lock(capture_mutex);
  return Invalidate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                    [](const Stream&, const Capture& capture) {
                      if (capture.thread == std::this_thread::get_id()) {
                        return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                               thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
                      }
                      return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                             thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
                    });
}

CUresult CheckWait(const Event& event) {
  if (const std::lock_guard lock(capture_mutex); event.capture)
    return Invalidate(CUDA_ERROR_CAPTURED_EVENT, *event.capture);
  return CheckUnsafe();
}

CUresult CheckWait(Stream* stream) {
  {
    const std::lock_guard lock(capture_mutex);
    if (const CUresult error = CheckUse(stream)) return error;
    if (const auto capture = CaptureOf(stream))
      return Invalidate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, *capture);
  }
  return CheckUnsafe();
}

CUresult CheckWaitForDevice(int device) {
  const std::lock_guard lock(capture_mutex);
  return Invalidate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                    [&](const Stream& stream, const Capture&) {
                      return stream.device == device;
                    });
}

}  // namespace cuda_double
