// The driver's entry points for devices, kernels, streams and events. Variables
// choose among the things that a real driver may do:
//
//   CUDA_VISIBLE_DEVICES=""  There is no device.
//   CUDA_DOUBLE_VERSION      The driver's version.
//   CUDA_DOUBLE_REFUSE       cuCtxRecordEvent fails.
//   CUDA_DOUBLE_AWKWARD      Host functions run one at a time, freeing pinned
//                            memory waits for the devices, every call needs a
//                            current context, a 2D copy within a device needs
//                            pitches that the driver might choose, no memory
//                            can be registered as read-only, and the devices
//                            cannot reach each other's memory.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tests/gpu/double/entries.h"
#include "tests/platform/system.h"

namespace cuda_double {
namespace {

using ndbridge::test::ThisProcess;

Context contexts[kDevices] = {{0}, {1}};

struct ContextStack {
  int depth = 0;
  Context* entries[16];
};
thread_local ContextStack stack;
std::atomic<int64_t> initialized_in = 0;

std::mutex& log_mutex = *new std::mutex;
std::string& calls = *new std::string;
std::atomic<bool> logging = false;

int Version() {
  const char* chosen = std::getenv("CUDA_DOUBLE_VERSION");
  return chosen != nullptr ? std::stoi(chosen) : 13990;
}

CUresult After(const Points& points, int device) {
  Await(points);
  return contexts[device].failed ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

const char* NameOf(CUresult error) {
  switch (error) {
    case CUDA_ERROR_NO_DEVICE:
      return "CUDA_ERROR_NO_DEVICE";
    case CUDA_ERROR_OUT_OF_MEMORY:
      return "CUDA_ERROR_OUT_OF_MEMORY";
    case CUDA_ERROR_LAUNCH_FAILED:
      return "CUDA_ERROR_LAUNCH_FAILED";
    case CUDA_ERROR_NOT_SUPPORTED:
      return "CUDA_ERROR_NOT_SUPPORTED";
    default:
      return nullptr;
  }
}

void AddDevices(Table& table) {
  ENTRY(Init, 2000, kNothing, [](unsigned) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    if (visible != nullptr && *visible == 0) return CUDA_ERROR_NO_DEVICE;
    int64_t first = 0;
    initialized_in.compare_exchange_strong(first, ThisProcess());
    return initialized_in == ThisProcess() ? CUDA_SUCCESS
                                           : CUDA_ERROR_NOT_INITIALIZED;
  });
  ENTRY(GetErrorName, 6000, kNothing,
        [](CUresult error, const char** name) { *name = NameOf(error); });
  ENTRY(GetErrorString, 6000, kNothing,
        [](CUresult, const char** text) { *text = "the double says no"; });
  ENTRY(DriverGetVersion, 2020, kNothing, [](int* out) { *out = Version(); });
  table[{"cuLogsRegisterCallback", 12080}] =
      reinterpret_cast<void*>(+[] { return CUDA_ERROR_NOT_SUPPORTED; });
  ENTRY(DeviceGetCount, 2000, kInit, [](int* out) { *out = kDevices; });
  ENTRY(DeviceGet, 2000, kInit, [](CUdevice* out, int index) { *out = index; });
  ENTRY(DeviceGetName, 2000, kInit, [](char* name, int size, CUdevice) {
    name[std::string("test double").copy(name, size - 1)] = 0;
  });
  ENTRY(DeviceGetAttribute, 2000, kInit,
        [](int* out, CUdevice_attribute name, CUdevice) {
          *out =
              name == CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED &&
                      !IsSet("CUDA_DOUBLE_AWKWARD")
                  ? 1
                  : 0;
        });
  ENTRY(DeviceCanAccessPeer, 4000, kInit,
        [](int* out, CUdevice device, CUdevice peer) {
          *out = device != peer && !IsSet("CUDA_DOUBLE_AWKWARD") ? 1 : 0;
        });
  ENTRY(DeviceTotalMem, 3020, kInit,
        [](size_t* out, CUdevice) { *out = kDeviceBytes; });
  ENTRY(DevicePrimaryCtxRetain, 7000, kInit, [](CUcontext* out, CUdevice at) {
    contexts[at].active = true;
    *out = reinterpret_cast<CUcontext>(&contexts[at]);
  });
  ENTRY(DevicePrimaryCtxRelease, 11000, kInit, [](CUdevice) {});
  ENTRY(DevicePrimaryCtxGetState, 7000, kInit,
        [](CUdevice at, unsigned* flags, int* active) {
          *flags = 0;
          *active = contexts[at].active ? 1 : 0;
        });
  ENTRY(CtxPushCurrent, 4000, kInit, [](CUcontext context) {
    if (stack.depth == 16) Violation("contexts are pushed and not popped");
    stack.entries[stack.depth++] = reinterpret_cast<Context*>(context);
  });
  ENTRY(CtxPopCurrent, 4000, kInit, [](CUcontext* out) {
    if (stack.depth == 0) Violation("no context to pop");
    *out = reinterpret_cast<CUcontext>(stack.entries[--stack.depth]);
  });
  ENTRY(CtxSetCurrent, 4000, kInit, [](CUcontext context) {
    if (stack.depth > 0) --stack.depth;
    if (context != nullptr)
      stack.entries[stack.depth++] = reinterpret_cast<Context*>(context);
  });
  ENTRY(CtxGetCurrent, 4000, kInit,
        [](CUcontext* out) { *out = reinterpret_cast<CUcontext>(Current()); });
  ENTRY(CtxGetDevice, 2000, kContext,
        [](CUdevice* out) { *out = Current()->device; });
  ENTRY(CtxSynchronize, 2000, kContext, [] {
    RETURN_IF_FAILED(CheckWaitForDevice(Current()->device));
    return After(AllWork(Current()->device), Current()->device);
  });
}

// Whether a kernel on `device` may touch `address`.
bool Reaches(int device, const char* address) {
  const Block block = BlockAt(address);
  if (block.kind != Block::kDevice) return block.kind != Block::kPageable;
  return block.device == device ||
         (block.pool != nullptr && block.pool->open_to[device]);
}

// The kernel named "copy" copies four bytes from its second parameter to its
// first. Every other one faults.
void AddKernels(Table& table) {
  ENTRY(ModuleLoadData, 2000, kContext, [](CUmodule*, const void*) {});
  ENTRY(ModuleGetFunction, 2000, kContext,
        [](CUfunction* out, CUmodule, const char* name) {
          *out = reinterpret_cast<CUfunction>(
              static_cast<uintptr_t>(std::string(name) == "copy"));
        });
  ENTRY(LaunchKernel, 4000, kContext,
        [](CUfunction copies, unsigned, unsigned, unsigned, unsigned, unsigned,
           unsigned, unsigned, CUstream stream, void** parameters, void**) {
          const auto address = [&](int index) {
            return copies != nullptr ? *static_cast<char**>(parameters[index])
                                     : nullptr;
          };
          return Enqueue(On(stream), [device = Current()->device,
                                      to = address(0), from = address(1)] {
            if (Reaches(device, to) && Reaches(device, from) &&
                !BlockAt(to).read_only) {
              CopyBytes(to, from, 4);
            } else {
              contexts[device].failed = true;
            }
          });
        });
}

CUcontext PrimaryContextOf(CUstream stream) {
  return reinterpret_cast<CUcontext>(&contexts[On(stream)->device]);
}

CUresult CreateStream(CUstream* out, unsigned flags) {
  *out = reinterpret_cast<CUstream>(
      NewStream(Current()->device, flags != CU_STREAM_NON_BLOCKING));
  return CUDA_SUCCESS;
}

void AddStreams(Table& table) {
  ENTRY(StreamCreate, 2000, kContext,
        [](CUstream* out, unsigned flags) { return CreateStream(out, flags); });
  ENTRY(StreamCreateWithPriority, 5050, kContext,
        [](CUstream* out, unsigned flags, int) {
          return CreateStream(out, flags);
        });
  ENTRY(CtxGetStreamPriorityRange, 5050, kContext,
        [](int* least, int* greatest) { *least = *greatest = 0; });
  ENTRY(StreamDestroy, 4000, kHandles,
        [](CUstream stream) { DestroyStream(On(stream)); });
  ENTRY(StreamGetCtx, 9020, kInit, [](CUstream stream, CUcontext* out) {
    *out = On(stream)->green != nullptr ? On(stream)->green
                                        : PrimaryContextOf(stream);
  });
  ENTRY(StreamWaitEvent, 3020, kHandles,
        [](CUstream stream, CUevent event, unsigned) {
          return Wait(On(stream), Of(event));
        });
  ENTRY(StreamSynchronize, 2000, kHandles, [](CUstream stream) {
    RETURN_IF_FAILED(CheckWait(On(stream)));
    return After({Submit(On(stream), {})}, On(stream)->device);
  });
  ENTRY(LaunchHostFunc, 10000, kHandles,
        [](CUstream stream, CUhostFn function, void* argument) {
          return Enqueue(On(stream), [=] {
            static std::mutex& one_at_a_time = *new std::mutex;
            std::unique_lock lock(one_at_a_time, std::defer_lock);
            if (IsSet("CUDA_DOUBLE_AWKWARD")) lock.lock();
            function(argument);
          });
        });
}

void AddEvents(Table& table) {
  ENTRY(EventCreate, 2000, kContext, [](CUevent* out, unsigned) {
    *out = reinterpret_cast<CUevent>(new Event{Current()->device});
  });
  ENTRY(EventDestroy, 4000, kHandles, [](CUevent event) { delete &Of(event); });
  ENTRY(EventRecord, 2000, kHandles, [](CUevent event, CUstream stream) {
    return Record(Of(event), On(stream));
  });
  ENTRY(EventQuery, 2000, kHandles, [](CUevent event) {
    RETURN_IF_FAILED(CheckWait(Of(event)));
    return Reached(Of(event).points) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
  ENTRY(EventSynchronize, 2000, kHandles, [](CUevent event) {
    RETURN_IF_FAILED(CheckWait(Of(event)));
    return After(Of(event).points, Of(event).device);
  });
  NEWER_ENTRY(CtxRecordEvent, 12050, kHandles, (CUcontext, CUevent),
              [](CUcontext context, CUevent event) {
                if (IsSet("CUDA_DOUBLE_REFUSE"))
                  return CUDA_ERROR_NOT_SUPPORTED;
                const int device = reinterpret_cast<Context*>(context)->device;
                RETURN_IF_FAILED(CheckWaitForDevice(device));
                Of(event) = {device, AllWork(device)};
                return CUDA_SUCCESS;
              });
}

Stream* NewGreenStream(Context* green) {
  Stream* stream = NewStream(green->device, /*blocking=*/false);
  stream->green = reinterpret_cast<CUcontext>(green);
  return stream;
}

// Every green context has all of its device's resources.
void AddGreenContexts(Table& table) {
  NEWER_ENTRY(DeviceGetDevResource, 12040, kInit, (CUdevice, void*, int),
              [](auto...) {});
  NEWER_ENTRY(DevSmResourceSplitByCount, 12040, kInit,
              (void*, unsigned*, const void*, void*, unsigned, unsigned),
              [](auto...) {});
  NEWER_ENTRY(DevResourceGenerateDesc, 12040, kInit, (void**, void*, unsigned),
              [](auto...) {});
  NEWER_ENTRY(GreenCtxCreate, 12040, kInit,
              (Context**, void*, CUdevice, unsigned),
              [](Context** out, void*, CUdevice device, unsigned) {
                *out = new Context{device};
                (*out)->green_default = NewGreenStream(*out);
              });
  NEWER_ENTRY(CtxFromGreenCtx, 12040, kInit, (Context**, Context*),
              [](Context** out, Context* green) { *out = green; });
  NEWER_ENTRY(GreenCtxStreamCreate, 12050, kInit,
              (Stream**, Context*, unsigned, int),
              [](Stream** out, Context* green, unsigned, int) {
                *out = NewGreenStream(green);
              });
  NEWER_ENTRY(StreamGetCtx, 12050, kInit, (CUstream, CUcontext*, void**),
              [](CUstream stream, CUcontext* primary, void** green) {
                *primary = PrimaryContextOf(stream);
                *green = On(stream)->green;
              });
}

// Libraries ask for hundreds of functions at their start. Each that the double
// lacks gets one of these, which names it if it is ever called.
constexpr size_t kMostMissing = 1024;
auto& missing = *new std::vector<std::string>;

CUresult Lack(size_t index) {
  const std::lock_guard lock(log_mutex);
  std::fprintf(stderr, "CUDA double: it lacks %s\n", missing[index].c_str());
  return CUDA_ERROR_NOT_SUPPORTED;
}

template <size_t... kIndices>
void* Missing(const std::string& name,
              std::index_sequence<kIndices...> /*all*/) {
  static constexpr CUresult (*kStandIns[])() = {
      [] { return Lack(kIndices); }...};
  const std::lock_guard lock(log_mutex);
  const size_t index = std::ranges::find(missing, name) - missing.begin();
  if (index == missing.size()) missing.push_back(name);
  return index < kMostMissing ? reinterpret_cast<void*>(kStandIns[index])
                              : nullptr;
}

}  // namespace

thread_local bool in_runtime = false;

Context* Current() {
  return stack.depth > 0 ? stack.entries[stack.depth - 1] : nullptr;
}

bool IsSet(const char* variable) { return std::getenv(variable) != nullptr; }

CUresult Admit(const char* name, Needs needs, int device, bool default_stream) {
  if (InCallback()) Violation("a call from a host callback");
  if (logging && !in_runtime) {
    const std::lock_guard lock(log_mutex);
    calls.append(name).append(" ");
  }
  if (needs != kNothing && initialized_in != ThisProcess()) {
    if (initialized_in != 0) Violation("a call in a forked child");
    return CUDA_ERROR_NOT_INITIALIZED;
  }
  if (needs == kNothing || needs == kInit) return CUDA_SUCCESS;
  if (needs == kContext || default_stream || IsSet("CUDA_DOUBLE_AWKWARD")) {
    if (Current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    if (device < 0) device = Current()->device;
  }
  return contexts[device].failed ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

// The newest version that is not above the one asked for.
void* FindEntry(const char* name, int version) {
  static const Table& table = *[] {
    auto* made = new Table;
    for (auto* add : {AddDevices, AddKernels, AddStreams, AddEvents,
                      AddGreenContexts, AddGraphEntries, AddMemoryEntries})
      add(*made);
    return made;
  }();
  const auto after = table.upper_bound({name, version});
  return after != table.begin() && std::prev(after)->first.first == name
             ? std::prev(after)->second
             : Missing(name, std::make_index_sequence<kMostMissing>());
}

}  // namespace cuda_double

TEST_EXPORT CUresult cuGetProcAddress(
    const char* symbol, void** pfn, int version, cuuint64_t /*flags*/,
    CUdriverProcAddressQueryResult* /*status*/) {
  if (version > cuda_double::Version()) return CUDA_ERROR_INVALID_VALUE;
  *pfn = cuda_double::FindEntry(symbol, version);
  return CUDA_SUCCESS;
}

// The names of the calls that any thread has made since this was last asked.
TEST_EXPORT const char* TakeDriverCalls() {
  static std::string& taken = *new std::string;
  const std::lock_guard lock(cuda_double::log_mutex);
  cuda_double::logging = true;
  taken = std::exchange(cuda_double::calls, {});
  return taken.c_str();
}
