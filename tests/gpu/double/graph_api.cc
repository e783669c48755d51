// The driver's entry points for captures and graphs.

#include <memory>
#include <mutex>
#include <set>

#include "tests/gpu/double/entries.h"

namespace cuda_double {
namespace {

struct Executable {
  Graph graph;
  bool frees_on_launch;
};

using UserObject = std::shared_ptr<void>;

std::mutex& allocated_mutex = *new std::mutex;
// What launches have allocated, and nothing has freed.
auto& allocated = *new std::set<const char*>;

CUresult Launch(const Executable& executable, Stream* stream) {
  const Graph& graph = executable.graph;
  {
    const std::lock_guard lock(allocated_mutex);
    for (const char* address : graph.unfreed) {
      if (!allocated.insert(address).second && !executable.frees_on_launch)
        return CUDA_ERROR_INVALID_VALUE;
    }
  }
  for (const auto& node : graph.nodes) RETURN_IF_FAILED(Enqueue(stream, node));
  return Enqueue(stream, [kept_until_now = graph.user_objects] {});
}

// Each has one reference, which its creator releases or moves to a graph.
void AddUserObjects(Table& table) {
  ENTRY(UserObjectCreate, 11030, kInit,
        [](CUuserObject* out, void* pointer, CUhostFn destroy,
           unsigned references, unsigned flags) {
          if (references != 1 || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
            return CUDA_ERROR_INVALID_VALUE;
          *out = reinterpret_cast<CUuserObject>(new UserObject(
              pointer,
              [destroy](void* ended) { CallBack([=] { destroy(ended); }); }));
          return CUDA_SUCCESS;
        });
  ENTRY(UserObjectRelease, 11030, kInit, [](CUuserObject object, unsigned) {
    delete reinterpret_cast<UserObject*>(object);
  });
  ENTRY(GraphRetainUserObject, 11030, kInit,
        [](CUgraph graph, CUuserObject handle, unsigned, unsigned flags) {
          if (graph == nullptr) return CUDA_ERROR_INVALID_VALUE;
          auto* object = reinterpret_cast<UserObject*>(handle);
          reinterpret_cast<Graph*>(graph)->user_objects.push_back(*object);
          if (flags == CU_GRAPH_USER_OBJECT_MOVE) delete object;
          return CUDA_SUCCESS;
        });
}

}  // namespace

void NoteFreed(const char* address) {
  const std::lock_guard lock(allocated_mutex);
  allocated.erase(address);
}

void AddGraphEntries(Table& table) {
  ENTRY(StreamBeginCapture, 10010, kHandles,
        [](CUstream stream, CUstreamCaptureMode mode) {
          return BeginCapture(On(stream), mode);
        });
  ENTRY(StreamEndCapture, 10000, kHandles, [](CUstream stream, CUgraph* out) {
    return EndCapture(On(stream), reinterpret_cast<Graph**>(out));
  });
  ENTRY(StreamIsCapturing, 10000, kHandles,
        [](CUstream stream, CUstreamCaptureStatus* status) {
          return CaptureStatus(On(stream), status, nullptr);
        });
  ENTRY(StreamGetCaptureInfo, 11030, kHandles,
        [](CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
           CUgraph* graph, const CUgraphNode**, size_t*) {
          unsigned long long number = 0;
          RETURN_IF_FAILED(CaptureStatus(On(stream), status, &number));
          if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
          if (id != nullptr) *id = number;
          if (graph != nullptr)
            *graph = reinterpret_cast<CUgraph>(CapturedGraph(On(stream)));
          return CUDA_SUCCESS;
        });
  ENTRY(ThreadExchangeStreamCaptureMode, 10010, kInit,
        [](CUstreamCaptureMode* mode) { ExchangeCaptureMode(mode); });
  ENTRY(GraphInstantiateWithFlags, 11040, kContext,
        [](CUgraphExec* out, CUgraph graph, unsigned long long flags) {
          *out = reinterpret_cast<CUgraphExec>(new Executable{
              *reinterpret_cast<Graph*>(graph),
              (flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0});
        });
  ENTRY(GraphLaunch, 10000, kHandles, [](CUgraphExec graph, CUstream stream) {
    return Launch(*reinterpret_cast<Executable*>(graph), On(stream));
  });
  ENTRY(GraphDestroy, 10000, kInit,
        [](CUgraph graph) { delete reinterpret_cast<Graph*>(graph); });
  ENTRY(GraphExecDestroy, 10000, kInit,
        [](CUgraphExec graph) { delete reinterpret_cast<Executable*>(graph); });
  AddUserObjects(table);
}

}  // namespace cuda_double
