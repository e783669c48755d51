#include "ndbridge/python/internal/dlpack/torch_streams.h"

#include <atomic>
#include <cstdint>

#include "ndbridge/device/internal/release_tasks.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/exchange_table.h"

namespace ndbridge::inline v1::internal {
namespace {

constinit std::atomic<bool> torch_was_seen = false;
// It has answered once, and so needs no GIL to report an error.
constinit std::atomic<const DLPackExchangeAPI*> torchs_table = nullptr;

constinit std::atomic<bool> capture_stream_was_seen = false;

void LookForTable() {
  static constinit Name torch("torch");
  const PyRef type = LoadedAttribute(torch, "Tensor");
  if (!type || !PyType_Check(type.get())) return;
  const DLPackExchangeAPI* api =
      FindExchangeApi(reinterpret_cast<PyTypeObject*>(type.get()))
          .value_or(nullptr);
  if (api == nullptr) return;
  if (api->current_work_stream != nullptr &&
      WorkStream(*api, {DeviceType::kCuda, 0}).ok())
    torchs_table = api;
  torch_was_seen = true;
}

// torch.cuda.graph makes it when it is first used. The attribute is not
// documented, but torch's functions tell only of the calling thread's capture.
// Without it, the fence knows only of a capture on the thread that drops a
// tensor, as it does for a capture on any other stream.
void LookForCaptureStream() {
  static constinit Name graphs("torch.cuda.graphs");
  PyRef found = LoadedAttribute(graphs, "graph");
  for (const char* name : {"default_capture_stream", "cuda_stream"}) {
    if (!found || found.get() == Py_None) break;
    found = PyRef::Steal(PyObject_GetAttrString(found.get(), name));
  }
  if (found && PyLong_Check(found.get())) {
    if (void* handle = PyLong_AsVoidPtr(found.get()))
      NoteCaptureStream(reinterpret_cast<uintptr_t>(handle));
    capture_stream_was_seen = true;
  }
  DropError();
}

}  // namespace

void LookForTorchStreams() {
  if (PyErr_Occurred() != nullptr) return;
  if (!torch_was_seen) LookForTable();
  if (torch_was_seen && !capture_stream_was_seen) LookForCaptureStream();
}

uintptr_t TorchStream(Device gpu, bool may_search) {
  if (may_search && !torch_was_seen && HoldsGil()) LookForTable();
  void* stream = nullptr;
  if (const DLPackExchangeAPI* api = torchs_table) {
    api->current_work_stream(static_cast<DLDeviceType>(gpu.type), gpu.index,
                             &stream);
  }
  return reinterpret_cast<uintptr_t>(stream);
}

}  // namespace ndbridge::inline v1::internal
