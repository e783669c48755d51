#include <cstring>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/cuda/internal/gpu.h"
#include "ndbridge/python/internal/capsules.h"
#include "ndbridge/python/internal/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

// The capsule's pointer, now ours, or null if it does not have `name`.
void* Consume(PyObject* capsule, const char* name, const char* used_name) {
  void* pointer = nullptr;
#ifdef Py_GIL_DISABLED
  Py_BEGIN_CRITICAL_SECTION(capsule);
#endif
  if (PyCapsule_IsValid(capsule, name) != 0) {
    pointer = PyCapsule_GetPointer(capsule, name);
    PyCapsule_SetName(capsule, used_name);
  }
#ifdef Py_GIL_DISABLED
  Py_END_CRITICAL_SECTION();
#endif
  return pointer;
}

// The CPU, if the producer does not say.
absl::StatusOr<Device> DeviceOf(PyObject* object) {
  static constinit Name name("__dlpack_device__");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef method,
                            OptionalAttribute(object, name));
  if (!method) return Device{};
  const absl::StatusOr<PyRef> pair = Checked(PyObject_CallNoArgs(method.get()));
  if (!pair.ok()) {
    // A deleted JAX array fails obscurely here, and clearly in `__dlpack__`.
    if (IsOrdinaryError(pair.status())) return Device{};
    return pair.status();
  }
  int type = 0;
  int index = 0;
  if (PyArg_Parse(pair->get(), "(ii);__dlpack_device__ must return two ints",
                  &type, &index) == 0) {
    return StatusFromPythonError();
  }
  return Device{static_cast<DeviceType>(type), index};
}

}  // namespace

template <class Managed>
absl::StatusOr<Source> OpenManaged(Managed* managed) {
  if (managed == nullptr) return ValueError("the DLPack tensor is null");
  OwnedDLPack<Managed> owner(managed);
  DLPackLayout layout;
  NDBRIDGE_RETURN_IF_ERROR(layout.Read(*managed));
  SourceFacts facts;
  if constexpr (!kIsLegacy<Managed>) {
    if ((managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0) {
      facts = {.copied = CopyReason::kSequence, .private_copy = true};
    }
  }
  // Our own export is unwrapped, so that round trips build no chain.
  const Tensor ours = ReclaimExport(owner);
  Tensor tensor = ours ? Alias(ours, layout.view).value_or(Tensor())
                       : WrapPythonOwner(owner, layout.view);
  if (!tensor) return NoMemoryForBlock();
  TensorAccess::Get(tensor)->handle_offset = layout.handle_offset;
  return Source{LocalTensor(std::move(tensor)), facts};
}

template absl::StatusOr<Source> OpenManaged(DLManagedTensorVersioned*);

absl::StatusOr<Source> OpenCapsule(PyObject* capsule) {
  if (void* managed =
          Consume(capsule, "dltensor_versioned", "used_dltensor_versioned")) {
    return OpenManaged(static_cast<DLManagedTensorVersioned*>(managed));
  }
  if (void* managed = Consume(capsule, "dltensor", "used_dltensor")) {
    return OpenManaged(static_cast<DLManagedTensor*>(managed));
  }
  const char* name = PyCapsule_GetName(capsule);
  if (name != nullptr && std::strncmp(name, "used_dltensor", 13) == 0) {
    return ValueError("this DLPack capsule was already consumed");
  }
  return TypeError("expected a DLPack capsule, got one named '",
                   name != nullptr ? name : "", "'");
}

absl::StatusOr<Source> OpenProducer(PyObject* object, PyObject* method,
                                    const Require& require, Stream& stream) {
  const bool may_copy = require.copy == Copy::kAlways ||
                        (require.copy == Copy::kIfNeeded && !require.writable);
  NDBRIDGE_ASSIGN_OR_RETURN(const Device device, DeviceOf(object));
  // The producer downloads what we cannot.
  const bool download = may_copy && require.device == Device{} &&
                        !device.host_readable() &&
                        (device.type != DeviceType::kCuda ||
                         absl::IsUnavailable(GpuOf(device).status()));
  // A stream of another GPU is no use to this producer.
  const bool moves =
      device.type == DeviceType::kCuda && require.device.has_value() &&
      require.device->type == DeviceType::kCuda && *require.device != device;
  const bool takes_stream = HasStreams(device) && !download;
  stream = takes_stream && !moves && require.stream.handle != 0 ? require.stream
                                                                : Stream();
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef older,
      Checked(takes_stream ? Py_BuildValue("{sk}", "stream", stream.handle)
                           : PyDict_New()));
  // Copy::kAlways is not passed on: not every producer obeys it, or says so.
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef keywords,
      Checked(Py_BuildValue(
          download ? "{s(II)sOs(ii)}" : "{s(II)sO}", "max_version",
          kDLPackVersion.major, kDLPackVersion.minor, "copy",
          may_copy ? Py_None : Py_False, "dl_device", int{kDLCPU}, 0)));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckedCode(PyDict_Update(keywords.get(), older.get())));
  PyObject* result =
      PyObject_VectorcallDict(method, nullptr, 0, keywords.get());
  if (result == nullptr && PyErr_ExceptionMatches(PyExc_TypeError) != 0) {
    // A producer from before these keywords, which never copies.
    PyErr_Clear();
    result = PyObject_VectorcallDict(method, nullptr, 0, older.get());
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef capsule, Checked(result));
  if (!PyCapsule_CheckExact(capsule.get())) {
    return TypeError(TypeName(object), ".__dlpack__ returned ",
                     TypeName(capsule.get()), ", not a capsule");
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Source source, OpenCapsule(capsule.get()));
  if (download && source.held.tensor.view().device.host_readable()) {
    source.facts = {.copied = CopyReason::kDevice, .private_copy = true};
  }
  return source;
}

}  // namespace ndbridge::inline v1::internal
