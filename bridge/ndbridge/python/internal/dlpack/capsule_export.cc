#include <new>
#include <optional>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/device/internal/guard.h"
#include "ndbridge/device/internal/order.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/python/exchange.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/capsules.h"
#include "ndbridge/python/internal/dlpack/consumers.h"
#include "ndbridge/python/internal/numpy/flags.h"
#include "ndbridge/python/internal/release/tracing.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

template <class Managed>
void DestroyCapsule(PyObject* capsule) {
  // A consumer renames the capsule. Neither call here sets an exception.
  if (PyCapsule_IsValid(capsule, kCapsuleName<Managed>) != 0) {
    DeleteNow(static_cast<Managed*>(
        PyCapsule_GetPointer(capsule, kCapsuleName<Managed>)));
  }
}

template <class Managed>
absl::StatusOr<PyRef> NewCapsule(Tensor tensor, bool copied) {
  TraceIfAllocated(tensor);
  NDBRIDGE_ASSIGN_OR_RETURN(Managed * managed,
                            ExportInto<Managed>(nullptr, std::move(tensor)));
  OwnedDLPack<Managed> owned(managed);
  if constexpr (!kIsLegacy<Managed>) {
    if (copied) managed->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  }
  PyObject* capsule =
      PyCapsule_New(managed, kCapsuleName<Managed>, DestroyCapsule<Managed>);
  if (capsule != nullptr) static_cast<void>(owned.release());
  return Checked(capsule);
}

// The protocol's error for a device that cannot be reached is BufferError,
// whether it lacks a driver or does not exist.
absl::Status CheckReachable(Device from, Device to) {
  for (const Device device : {from, to}) {
    if (device.type != DeviceType::kCuda && to.type != DeviceType::kCudaHost)
      continue;
    if (const absl::Status found = GpuOf(device).status(); !found.ok()) {
      return BufferError("cannot export from ", DeviceName(from), " to ",
                         DeviceName(to), ": ", found.message());
    }
  }
  return absl::OkStatus();
}

// Without a `stream`, the consumer will order its own work on a GPU.
absl::StatusOr<PyRef> Export(const Tensor& tensor, CapsuleOptions options,
                             Device device, std::optional<Stream> stream,
                             const Consumer& consumer) {
  const TensorView& view = tensor.view();
  NDBRIDGE_ASSIGN_OR_RETURN(CopyReason obstacle,
                            ObstacleFor(consumer, view, options.copy));
  // Without a copy, the export itself explains an obstacle of DLPack's.
  const CopyReason of_dlpack = ExportObstacle(view, options.legacy);
  if (of_dlpack != CopyReason::kNone) obstacle = of_dlpack;
  const bool moves = device != view.device &&
                     !(device == Device{} && view.device.host_readable());
  bool copies =
      moves || options.copy == Copy::kAlways ||
      (obstacle != CopyReason::kNone &&
       (options.copy == Copy::kIfNeeded || of_dlpack == CopyReason::kNone));
  if (stream.has_value() && IsGpuMemory(device)) {
    stream = ResolveStream(*stream, device);
    stream->ordered &=
        OrderOf(tensor) != nullptr || (StreamState::Of(tensor) != nullptr &&
                                       StreamState::Of(tensor)->ordered());
  }
  Tensor result = tensor;
  if (copies) {
    const Require require = {
        .device = device,
        .order = device.type == DeviceType::kCuda && !moves ? Order::kAny
                                                            : Order::kC,
        .alignment = consumer.alignment,
        .packed = options.legacy || view.packed || consumer.needs_packed,
        .copy = options.copy,
        .stream = stream.value_or(Stream())};
    if (moves && options.copy != Copy::kNever) {
      NDBRIDGE_RETURN_IF_ERROR(CheckReachable(view.device, device));
    }
    NDBRIDGE_ASSIGN_OR_RETURN(
        result,
        ConformSource(tensor, require, {.must_copy = obstacle}, WithoutGil));
    copies = result.copy_reason() != CopyReason::kNone;
    // It cannot know of our copy.
    if (!stream.has_value() && !NDBRIDGE_FAULT("capsule_copy_not_awaited")) {
      NDBRIDGE_RETURN_IF_ERROR(AwaitReady(result, WithoutGil));
    }
  }
  if (NDBRIDGE_FAULT("consumer_stream_does_not_wait")) stream.reset();
  if (!NDBRIDGE_FAULT("capsule_not_fenced")) {
    NDBRIDGE_ASSIGN_OR_RETURN(result, HandOver(stream, result, WithoutGil));
  }
  if (result.view().device != device) {
    TensorView relabelled = result.view();
    relabelled.device = device;
    NDBRIDGE_ASSIGN_OR_RETURN(result, Alias(result, relabelled));
  }
  return options.legacy
             ? NewCapsule<DLManagedTensor>(std::move(result), copies)
             : NewCapsule<DLManagedTensorVersioned>(std::move(result), copies);
}

absl::StatusOr<int> ParseMajorVersion(PyObject* value) {
  if (!PyTuple_Check(value) || PyTuple_GET_SIZE(value) != 2) {
    return TypeError("max_version must be None or a tuple of two ints");
  }
  int major = 0;
  int minor = 0;
  if (PyArg_ParseTuple(value, "ii", &major, &minor) == 0) {
    return StatusFromPythonError();
  }
  return major;
}

// Empty for -1. On other devices than CUDA's the host waits, which suits every
// stream.
absl::StatusOr<std::optional<Stream>> ParseStream(PyObject* stream,
                                                  Device device,
                                                  const Tensor& tensor) {
  if (stream == Py_None) return Stream::Ordered(kLegacyStream);
  if (device.type == DeviceType::kCpu) {
    return ValueError("stream must be None for memory on the CPU");
  }
  if (device.type != DeviceType::kCuda) return Stream();
  const long long number = PyLong_AsLongLong(stream);
  if (PyErr_Occurred() != nullptr) return StatusFromPythonError();
  if (number == 0 || number < -1) {
    return ValueError("DLPack forbids the CUDA stream ", number,
                      "; the legacy default stream is 1");
  }
  if (number == -1) return std::nullopt;
  return ConsumersStream(number, tensor);
}

const Tensor& Held(PyObject* self) {
  return reinterpret_cast<TensorHolder*>(self)->tensor;
}

absl::StatusOr<PyRef> DunderDLPack(PyObject* self, PyObject* positional,
                                   PyObject* keywords) {
  static const char* names[] = {"stream", "max_version", "dl_device", "copy",
                                nullptr};
  PyObject* stream = Py_None;
  PyObject* version = Py_None;
  PyObject* dl_device = Py_None;
  PyObject* copy = Py_None;
  if (PyArg_ParseTupleAndKeywords(positional, keywords, "|$OOOO:__dlpack__",
                                  const_cast<char**>(names), &stream, &version,
                                  &dl_device, &copy) == 0) {
    return StatusFromPythonError();
  }
  CapsuleOptions options = {.legacy = true};
  NDBRIDGE_ASSIGN_OR_RETURN(options.copy, ParseCopy(copy));
  if (version != Py_None) {
    NDBRIDGE_ASSIGN_OR_RETURN(const int major, ParseMajorVersion(version));
    options.legacy = major < 1;
  }
  // As in torch's own exports, because torch refuses the type for pinned
  // memory.
  Device device = Held(self).view().device;
  const bool pinned = MemoryOf(device) == Memory::kPinned;
  if (dl_device != Py_None) {
    NDBRIDGE_ASSIGN_OR_RETURN(device,
                              ParseDLPackDevice(dl_device, "dl_device"));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const auto theirs,
                            ParseStream(stream, device, Held(self)));
  return Export(Held(self), options,
                pinned && dl_device == Py_None && options.copy != Copy::kAlways
                    ? Device{}
                    : device,
                theirs, CallingConsumer(device));
}

PyObject* DLPackEntry(PyObject* self, PyObject* positional,
                      PyObject* keywords) {
  return Enter([&] { return DunderDLPack(self, positional, keywords); });
}

PyObject* DunderDLPackDevice(PyObject* self, PyObject* /*unused*/) {
  const Device device = Held(self).view().device;
  return Py_BuildValue("(ii)", static_cast<int>(device.type), device.index);
}

}  // namespace

PyMethodDef DLPackMethod() {
  return {
      "__dlpack__",
      reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(DLPackEntry)),
      METH_VARARGS | METH_KEYWORDS,
      R"(__dlpack__($self, /, *, stream=None, max_version=None, dl_device=None, copy=None)
--

A DLPack capsule; without `max_version`, the legacy one that TensorFlow needs.

What the capsule cannot express, or the calling library would mishandle, is
copied, unless `copy=False`. A tensor that has a scale is refused.
On a GPU, `stream` waits for the tensor, and the host does not.)"};
}

PyMethodDef DLPackDeviceMethod() {
  return {"__dlpack_device__", DunderDLPackDevice, METH_NOARGS,
          "__dlpack_device__($self, /)\n--\n\nDLPack's device type and index."};
}

namespace {

PyMethodDef exporter_methods[] = {DLPackMethod(), DLPackDeviceMethod(), {}};

PyTypeObject exporter_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "ndbridge.Exporter",
    .tp_basicsize = sizeof(TensorHolder),
    .tp_dealloc =
        [](PyObject* self) {
          ReleaseNow(std::move(reinterpret_cast<TensorHolder*>(self)->tensor));
          PyObject_Free(self);
        },
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_methods = exporter_methods,
};

}  // namespace

absl::Status ReadyExporterType() {
  return CheckedCode(PyType_Ready(&exporter_type));
}

absl::StatusOr<PyRef> NewExporter(Tensor tensor) {
  auto* holder = PyObject_New(TensorHolder, &exporter_type);
  if (holder == nullptr) return StatusFromPythonError();
  new (&holder->tensor) Tensor(std::move(tensor));
  return PyRef::Steal(&holder->header);
}

}  // namespace internal

absl::StatusOr<PyRef> ToCapsule(const Tensor& tensor, CapsuleOptions options) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<PyRef> {
    NDBRIDGE_RETURN_IF_ERROR(internal::EnsureInitialized());
    if (!tensor) return internal::NullTensorError();
    return internal::Export(tensor, options, tensor.view().device,
                            options.stream, internal::kNumpy);
  });
}

}  // namespace ndbridge::inline v1
