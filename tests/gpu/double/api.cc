// The driver's entry points. CUDA_VISIBLE_DEVICES="" hides the devices,
// CUDA_DOUBLE_VERSION sets the driver's version, and CUDA_DOUBLE_REFUSE makes
// cuCtxRecordEvent fail.

#include <cudaTypedefs.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <string>
#include <type_traits>
#include <utility>

#include "tests/gpu/double/double.h"
#include "tests/platform/system.h"

namespace cuda_double {
namespace {

using ndbridge::test::ThisProcess;

struct Context {
  int device;
  std::atomic<bool> failed = false;  // For good, as after a kernel's fault.
};
Context contexts[kDevices] = {{0}, {1}};

struct Event {
  int device;
  Points points;
};

struct ContextStack {
  int depth = 0;
  Context* entries[16];
};
thread_local ContextStack stack;
std::atomic<int64_t> initialized_in = 0;

int Version() {
  const char* chosen = std::getenv("CUDA_DOUBLE_VERSION");
  return chosen != nullptr ? std::stoi(chosen) : 13000;
}

Context& Current() { return *stack.entries[stack.depth - 1]; }
Stream* On(CUstream handle) { return FindStream(handle, Current().device); }
Event& Of(CUevent handle) { return *reinterpret_cast<Event*>(handle); }
char* At(CUdeviceptr address) { return reinterpret_cast<char*>(address); }

CUresult After(const Points& points) {
  Await(points);
  return Current().failed ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

template <class Pointer>
CUresult AllocateNow(Block::Kind kind, size_t bytes, Pointer* out) {
  char* address = NewBlock(kind, Current().device, bytes);
  if (address == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  MakeUsable(address);
  *out = reinterpret_cast<Pointer>(address);
  return CUDA_SUCCESS;
}

CUresult FreeNow(const char* address) {
  FreeBlock(address);
  return CUDA_SUCCESS;
}

CUresult Enqueue(CUstream stream, std::function<void()> run,
                 Points after = {}) {
  Submit(On(stream), std::move(run), std::move(after));
  return CUDA_SUCCESS;
}

enum Needs { kNothing, kInit, kContext };

// `Body` as a C function, behind the checks that every call makes.
template <Needs kNeeds, class Body, class... Arguments>
void* Entry(Body, CUresult (*)(Arguments...)) {
  return reinterpret_cast<void*>(+[](Arguments... arguments) -> CUresult {
    if (OnStreamThread()) Violation("a call from a host callback");
    if (kNeeds >= kInit && initialized_in != ThisProcess()) {
      if (initialized_in != 0) Violation("a call in a forked child");
      return CUDA_ERROR_NOT_INITIALIZED;
    }
    if (kNeeds == kContext && stack.depth == 0) {
      return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (kNeeds == kContext && Current().failed) return CUDA_ERROR_LAUNCH_FAILED;
    if constexpr (std::is_void_v<decltype(Body()(arguments...))>) {
      Body()(arguments...);
      return CUDA_SUCCESS;
    } else {
      return Body()(arguments...);
    }
  });
}

using Table = std::map<std::pair<std::string, int>, void*>;

#define ENTRY(name, version, needs, ...) \
  table[{"cu" #name, version}] =         \
      Entry<needs>(__VA_ARGS__, PFN_cu##name##_v##version{})

void AddDevices(Table& table) {
  ENTRY(Init, 2000, kNothing, [](unsigned) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    if (visible != nullptr && *visible == 0) return CUDA_ERROR_NO_DEVICE;
    int64_t first = 0;
    initialized_in.compare_exchange_strong(first, ThisProcess());
    return initialized_in == ThisProcess() ? CUDA_SUCCESS
                                           : CUDA_ERROR_NOT_INITIALIZED;
  });
  ENTRY(GetErrorName, 6000, kNothing, [](CUresult error, const char** name) {
    *name = error == CUDA_ERROR_NO_DEVICE       ? "CUDA_ERROR_NO_DEVICE"
            : error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
            : error == CUDA_ERROR_LAUNCH_FAILED ? "CUDA_ERROR_LAUNCH_FAILED"
                                                : nullptr;
  });
  ENTRY(GetErrorString, 6000, kNothing,
        [](CUresult, const char** text) { *text = "the double says no"; });
  ENTRY(DriverGetVersion, 2020, kNothing, [](int* out) { *out = Version(); });
  ENTRY(DeviceGetCount, 2000, kInit, [](int* out) { *out = kDevices; });
  ENTRY(DeviceGet, 2000, kInit, [](CUdevice* out, int index) { *out = index; });
  ENTRY(DeviceGetName, 2000, kInit, [](char* name, int size, CUdevice) {
    name[std::string("test double").copy(name, size - 1)] = 0;
  });
  ENTRY(DeviceTotalMem, 3020, kInit,
        [](size_t* out, CUdevice) { *out = kDeviceBytes; });
  ENTRY(DevicePrimaryCtxRetain, 7000, kInit, [](CUcontext* out, CUdevice at) {
    *out = reinterpret_cast<CUcontext>(&contexts[at]);
  });
  ENTRY(CtxPushCurrent, 4000, kInit, [](CUcontext context) {
    if (stack.depth == 16) Violation("contexts are pushed and not popped");
    stack.entries[stack.depth++] = reinterpret_cast<Context*>(context);
  });
  ENTRY(CtxPopCurrent, 4000, kInit, [](CUcontext* out) {
    if (stack.depth == 0) Violation("no context to pop");
    *out = reinterpret_cast<CUcontext>(stack.entries[--stack.depth]);
  });
  ENTRY(CtxGetDevice, 2000, kContext,
        [](CUdevice* out) { *out = Current().device; });
  ENTRY(CtxSynchronize, 2000, kContext,
        [] { return After(AllWork(Current().device)); });
  // Every kernel faults.
  ENTRY(ModuleLoadData, 2000, kContext, [](CUmodule*, const void*) {});
  ENTRY(ModuleGetFunction, 2000, kContext, [](auto...) {});
  ENTRY(LaunchKernel, 4000, kContext,
        [](CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned,
           unsigned, unsigned, CUstream stream, void**, void**) {
          return Enqueue(stream,
                         [&context = Current()] { context.failed = true; });
        });
}

void AddStreams(Table& table) {
  ENTRY(StreamCreate, 2000, kContext, [](CUstream* out, unsigned flags) {
    *out = reinterpret_cast<CUstream>(
        NewStream(Current().device, flags != CU_STREAM_NON_BLOCKING));
  });
  ENTRY(StreamDestroy, 4000, kContext,
        [](CUstream stream) { DestroyStream(On(stream)); });
  ENTRY(StreamGetCtx, 9020, kContext, [](CUstream stream, CUcontext* out) {
    *out = reinterpret_cast<CUcontext>(&contexts[On(stream)->device]);
  });
  ENTRY(StreamWaitEvent, 3020, kContext,
        [](CUstream stream, CUevent event, unsigned) {
          return Enqueue(stream, {}, Of(event).points);
        });
  ENTRY(StreamSynchronize, 2000, kContext,
        [](CUstream stream) { return After({Submit(On(stream), {})}); });
  ENTRY(LaunchHostFunc, 10000, kContext,
        [](CUstream stream, CUhostFn function, void* argument) {
          return Enqueue(stream, [=] { function(argument); });
        });
  ENTRY(EventCreate, 2000, kContext, [](CUevent* out, unsigned) {
    *out = reinterpret_cast<CUevent>(new Event{Current().device});
  });
  ENTRY(EventRecord, 2000, kContext, [](CUevent event, CUstream stream) {
    if (On(stream)->device != Of(event).device)
      return CUDA_ERROR_INVALID_HANDLE;
    Of(event).points = {Submit(On(stream), {})};
    return CUDA_SUCCESS;
  });
  ENTRY(EventQuery, 2000, kContext, [](CUevent event) {
    return Reached(Of(event).points) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
  ENTRY(EventSynchronize, 2000, kContext,
        [](CUevent event) { return After(Of(event).points); });
  table[{"cuCtxRecordEvent", 12050}] = Entry<kContext>(
      [](CUcontext context, CUevent event) {
        if (std::getenv("CUDA_DOUBLE_REFUSE") != nullptr)
          return CUDA_ERROR_NOT_SUPPORTED;
        Of(event).points = AllWork(reinterpret_cast<Context*>(context)->device);
        return CUDA_SUCCESS;
      },
      std::add_pointer_t<CUresult(CUcontext, CUevent)>{});
}

void AddMemory(Table& table) {
  ENTRY(MemPoolCreate, 11020, kContext,
        [](CUmemoryPool* out, const CUmemPoolProps* properties) {
          *out = reinterpret_cast<CUmemoryPool>(
              &contexts[properties->location.id]);
        });
  ENTRY(MemPoolSetAttribute, 11020, kContext, [](auto...) {});
  ENTRY(MemAllocFromPoolAsync, 11020, kContext,
        [](CUdeviceptr* out, size_t bytes, CUmemoryPool pool, CUstream stream) {
          char* address = NewBlock(
              Block::kDevice, reinterpret_cast<Context*>(pool)->device, bytes);
          if (address == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
          *out = reinterpret_cast<CUdeviceptr>(address);
          return Enqueue(stream, [address] { MakeUsable(address); });
        });
  ENTRY(MemFreeAsync, 11020, kContext, [](CUdeviceptr at, CUstream stream) {
    return Enqueue(stream, [at] { FreeBlock(At(at)); });
  });
  ENTRY(MemAlloc, 3020, kContext, [](CUdeviceptr* out, size_t bytes) {
    return AllocateNow(Block::kDevice, bytes, out);
  });
  ENTRY(MemAllocManaged, 6000, kContext,
        [](CUdeviceptr* out, size_t bytes, unsigned) {
          return AllocateNow(Block::kManaged, bytes, out);
        });
  ENTRY(MemHostAlloc, 2020, kContext, [](void** out, size_t bytes, unsigned) {
    return AllocateNow(Block::kPinned, bytes, out);
  });
  ENTRY(MemFree, 3020, kContext,
        [](CUdeviceptr at) { return FreeNow(At(at)); });
  ENTRY(MemFreeHost, 2000, kContext,
        [](void* at) { return FreeNow(static_cast<char*>(at)); });
  ENTRY(PointerGetAttributes, 7000, kInit,
        [](unsigned count, CUpointer_attribute* names, void** values,
           CUdeviceptr address) {
          const Block block = BlockAt(At(address));
          for (unsigned i = 0; i < count; ++i) {
            int& value = *static_cast<int*>(values[i]);
            if (names[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED) {
              value = block.kind == Block::kManaged;
            } else if (names[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
              value = block.device;
            } else if (block.kind != Block::kPageable) {
              value = block.kind == Block::kPinned ? CU_MEMORYTYPE_HOST
                                                   : CU_MEMORYTYPE_DEVICE;
            }
          }
        });
}

void AddCopies(Table& table) {
  ENTRY(MemcpyAsync, 4000, kContext,
        [](CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
          const Block a = BlockAt(At(to));
          const Block b = BlockAt(At(from));
          if (a.kind == Block::kDevice && b.kind == Block::kDevice &&
              a.device != b.device) {
            return CUDA_ERROR_INVALID_VALUE;  // Pools give peers no access.
          }
          return Enqueue(stream, [=] { CopyBytes(At(to), At(from), bytes); });
        });
  ENTRY(MemcpyPeerAsync, 4000, kContext,
        [](CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes,
           CUstream stream) {
          return Enqueue(stream, [=] { CopyBytes(At(to), At(from), bytes); });
        });
  ENTRY(Memcpy2DAsync, 3020, kContext,
        [](const CUDA_MEMCPY2D* given, CUstream stream) {
          const CUDA_MEMCPY2D c = *given;
          if (c.srcPitch < c.WidthInBytes || c.dstPitch < c.WidthInBytes ||
              c.srcPitch > INT32_MAX) {
            return CUDA_ERROR_INVALID_VALUE;
          }
          return Enqueue(stream, [c] {
            for (size_t row = 0; row < c.Height; ++row) {
              CopyBytes(static_cast<char*>(c.dstHost) + row * c.dstPitch,
                        At(c.srcDevice) + row * c.srcPitch, c.WidthInBytes);
            }
          });
        });
}

}  // namespace
}  // namespace cuda_double

// Stricter than the driver: a version must be one that defined a signature.
TEST_EXPORT CUresult cuGetProcAddress(
    const char* symbol, void** pfn, int version, cuuint64_t /*flags*/,
    CUdriverProcAddressQueryResult* /*status*/) {
  static const auto& table = *[] {
    auto* made = new cuda_double::Table;
    cuda_double::AddDevices(*made);
    cuda_double::AddStreams(*made);
    cuda_double::AddMemory(*made);
    cuda_double::AddCopies(*made);
    return made;
  }();
  if (version > cuda_double::Version()) return CUDA_ERROR_INVALID_VALUE;
  const auto found = table.find({symbol, version});
  *pfn = found != table.end() ? found->second : nullptr;
  return CUDA_SUCCESS;
}
