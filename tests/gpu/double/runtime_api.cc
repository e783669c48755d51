// The calls of CUDA's runtime that torch makes for devices, memory, copies,
// streams, events and graphs. When the double is preloaded, they take the place
// of the real ones. A kernel does nothing. Errors have the driver's numbers.

#include <cstddef>
#include <cstring>
#include <string>

#include "tests/gpu/double/entries.h"
#include "tests/platform/system.h"

namespace cuda_double {
namespace {

template <class Function, class... Arguments>
CUresult CallEntry(const char* name, Arguments... arguments) {
  in_runtime = true;
  const CUresult result =
      reinterpret_cast<Function>(FindEntry(name, 13000))(arguments...);
  in_runtime = false;
  return result;
}

#define DRIVER(name, version, ...) \
  CallEntry<PFN_cu##name##_v##version>("cu" #name __VA_OPT__(, ) __VA_ARGS__)

CUresult SetDevice(int device) {
  CUcontext context = nullptr;
  RETURN_IF_FAILED(DRIVER(Init, 2000, 0U));
  RETURN_IF_FAILED(DRIVER(DevicePrimaryCtxRetain, 7000, &context, device));
  return DRIVER(CtxSetCurrent, 4000, context);
}

// The runtime gives a thread the first device's context when it needs one.
#define FORWARD(...)                                          \
  return Current() == nullptr && SetDevice(0) != CUDA_SUCCESS \
             ? CUDA_ERROR_NO_DEVICE                           \
             : DRIVER(__VA_ARGS__)

CUdeviceptr Address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

CUresult Synchronize(CUstream stream) {
  FORWARD(StreamSynchronize, 2000, stream);
}

// Unlike the double's driver, this takes pageable memory too.
CUresult Copy(void* to, const void* from, size_t bytes, CUstream stream) {
  const auto is_pageable = [](const void* address) {
    return BlockAt(static_cast<const char*>(address)).kind == Block::kPageable;
  };
  if (!is_pageable(to) && !is_pageable(from)) {
    FORWARD(MemcpyPeerAsync, 4000, Address(to), CUcontext{}, Address(from),
            CUcontext{}, bytes, stream);
  }
  RETURN_IF_FAILED(Synchronize(stream));
  CopyBytes(static_cast<char*>(to), static_cast<const char*>(from), bytes,
            /*pageable=*/true);
  return CUDA_SUCCESS;
}

struct Dimensions {
  unsigned x, y, z;
};

struct PointerFacts {
  int type;
  int device;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)

TEST_EXPORT int cudaGetLastError() { return 0; }
TEST_EXPORT int cudaPeekAtLastError() { return 0; }
TEST_EXPORT int cudaDriverGetVersion(int* out) {
  return DRIVER(DriverGetVersion, 2020, out);
}
TEST_EXPORT int cudaGetDeviceCount(int* out) {
  RETURN_IF_FAILED(DRIVER(Init, 2000, 0U));
  return DRIVER(DeviceGetCount, 2000, out);
}
TEST_EXPORT int cudaGetDevice(int* out) {
  *out = Current() != nullptr ? Current()->device : 0;
  return 0;
}
TEST_EXPORT int cudaSetDevice(int device) { return SetDevice(device); }
// The offsets are those of CUDA 13: its memory, its major version, and the
// sizes by which torch's reductions divide their work.
TEST_EXPORT int cudaGetDeviceProperties(char* out, int /*device*/) {
  std::memset(out, 0, 608);
  std::memcpy(out + 288, &kDeviceBytes, sizeof kDeviceBytes);
  out[360] = 9;
  for (const int offset : {308, 320, 336, 340, 344, 384, 604}) {
    const int size = offset == 308 ? 32 : 1024;
    std::memcpy(out + offset, &size, sizeof size);
  }
  return 0;
}
TEST_EXPORT int cudaDeviceCanAccessPeer(int* out, int /*device*/,
                                        int /*peer*/) {
  return *out = 0;
}
TEST_EXPORT int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  FORWARD(CtxGetStreamPriorityRange, 5050, least, greatest);
}
TEST_EXPORT int cudaDeviceSynchronize() { FORWARD(CtxSynchronize, 2000); }
TEST_EXPORT int cudaGetDriverEntryPointByVersion(const char* name, void** out,
                                                 unsigned version,
                                                 unsigned long long /*flags*/,
                                                 int* found) {
  *out = FindEntry(name, static_cast<int>(version));
  if (found != nullptr) *found = *out != nullptr ? 0 : 1;
  return 0;
}
TEST_EXPORT int cudaLaunchKernel(const void* /*kernel*/, Dimensions /*grid*/,
                                 Dimensions /*block*/, void** /*arguments*/,
                                 size_t /*bytes*/, CUstream stream) {
  return Enqueue(On(stream), [] {});
}

TEST_EXPORT int cudaMalloc(CUdeviceptr* out, size_t bytes) {
  FORWARD(MemAlloc, 3020, out, bytes);
}
TEST_EXPORT int cudaFree(CUdeviceptr at) {
  if (at == 0) return Current() != nullptr ? 0 : SetDevice(0);
  RETURN_IF_FAILED(CheckUnsafe());
  Await(AllWork(BlockAt(At(at)).device));
  FORWARD(MemFree, 3020, at);
}
TEST_EXPORT int cudaHostAlloc(void** out, size_t bytes, unsigned flags) {
  FORWARD(MemHostAlloc, 2020, out, bytes, flags);
}
TEST_EXPORT int cudaFreeHost(void* at) { FORWARD(MemFreeHost, 2000, at); }
TEST_EXPORT int cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = kDeviceBytes;
  return 0;
}
TEST_EXPORT int cudaPointerGetAttributes(PointerFacts* out, const char* at) {
  const Block block = BlockAt(at);
  constexpr int kTypes[] = {0, 2, 1, 3};
  *out = {kTypes[block.kind], block.device};
  return 0;
}
TEST_EXPORT int cudaMemcpyAsync(void* to, const void* from, size_t bytes,
                                int /*kind*/, CUstream stream) {
  return Copy(to, from, bytes, stream);
}
TEST_EXPORT int cudaMemsetAsync(char* to, int value, size_t bytes,
                                CUstream stream) {
  return Enqueue(On(stream), [=] {
    CopyBytes(to, std::string(bytes, static_cast<char>(value)).data(), bytes,
              /*pageable=*/true);
  });
}

TEST_EXPORT int cudaStreamCreateWithPriority(CUstream* out, unsigned flags,
                                             int /*priority*/) {
  FORWARD(StreamCreate, 2000, out, flags);
}
TEST_EXPORT int cudaStreamSynchronize(CUstream stream) {
  return Synchronize(stream);
}
TEST_EXPORT int cudaStreamWaitEvent(CUstream stream, CUevent event,
                                    unsigned flags) {
  FORWARD(StreamWaitEvent, 3020, stream, event, flags);
}
TEST_EXPORT int cudaEventCreateWithFlags(CUevent* out, unsigned flags) {
  FORWARD(EventCreate, 2000, out, flags);
}
TEST_EXPORT int cudaEventDestroy(CUevent event) {
  FORWARD(EventDestroy, 4000, event);
}
TEST_EXPORT int cudaEventRecord(CUevent event, CUstream stream) {
  FORWARD(EventRecord, 2000, event, stream);
}
TEST_EXPORT int cudaEventRecordWithFlags(CUevent event, CUstream stream,
                                         unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}
TEST_EXPORT int cudaEventQuery(CUevent event) {
  FORWARD(EventQuery, 2000, event);
}
TEST_EXPORT int cudaEventSynchronize(CUevent event) {
  FORWARD(EventSynchronize, 2000, event);
}

TEST_EXPORT int cudaThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  ExchangeCaptureMode(mode);
  return 0;
}
TEST_EXPORT int cudaStreamBeginCapture(CUstream stream,
                                       CUstreamCaptureMode mode) {
  return BeginCapture(On(stream), mode);
}
TEST_EXPORT int cudaStreamEndCapture(CUstream stream, Graph** out) {
  return EndCapture(On(stream), out);
}
TEST_EXPORT int cudaStreamIsCapturing(CUstream stream,
                                      CUstreamCaptureStatus* out) {
  return CaptureStatus(On(stream), out, nullptr);
}
// Its further results have no use without kernels.
TEST_EXPORT int cudaStreamGetCaptureInfo(CUstream stream,
                                         CUstreamCaptureStatus* out,
                                         unsigned long long* id) {
  return CaptureStatus(On(stream), out, id);
}
TEST_EXPORT int cudaGraphGetNodes(const Graph* graph, void** /*nodes*/,
                                  size_t* count) {
  *count = graph->nodes.size();
  return 0;
}
TEST_EXPORT int cudaGraphInstantiateWithFlags(CUgraphExec* out, CUgraph graph,
                                              unsigned long long flags) {
  FORWARD(GraphInstantiateWithFlags, 11040, out, graph, flags);
}
TEST_EXPORT int cudaGraphLaunch(CUgraphExec graph, CUstream stream) {
  FORWARD(GraphLaunch, 10000, graph, stream);
}
TEST_EXPORT int cudaGraphDestroy(CUgraph graph) {
  FORWARD(GraphDestroy, 10000, graph);
}
TEST_EXPORT int cudaGraphExecDestroy(CUgraphExec graph) {
  FORWARD(GraphExecDestroy, 10000, graph);
}

// torch looks this one up by its name.
TEST_EXPORT CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned* flags,
                                                int* active) {
  return DRIVER(DevicePrimaryCtxGetState, 7000, dev, flags, active);
}

// NOLINTEND(readability-identifier-naming)

}  // namespace cuda_double
