#include <cstring>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/capsules.h"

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

}  // namespace

absl::StatusOr<Device> ParseDLPackDevice(PyObject* pair, const char* name) {
  const PyRef both = PyRef::Steal(PyTuple_Check(pair) || PyList_Check(pair)
                                      ? PySequence_Tuple(pair)
                                      : nullptr);
  if (PyErr_Occurred() != nullptr) return StatusFromPythonError();
  if (!both || PyTuple_GET_SIZE(both.get()) != 2) {
    return TypeError(name, " must be a tuple of two ints");
  }
  // The standard calls the type an Enum, which need not be an integer. Paddle's
  // index of the CPU is None.
  PyObject* type = PyTuple_GET_ITEM(both.get(), 0);
  PyObject* index = PyTuple_GET_ITEM(both.get(), 1);
  static constinit Name value("value");
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef inner,
      PyIndex_Check(type) ? PyRef() : OptionalAttribute(type, value));
  int numbers[2] = {};
  if (PyArg_Parse(inner ? inner.get() : type, "i", &numbers[0]) == 0 ||
      (index != Py_None && PyArg_Parse(index, "i", &numbers[1]) == 0)) {
    return StatusFromPythonError();
  }
  return Device{static_cast<DeviceType>(numbers[0]), numbers[1]};
}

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
  if (!tensor) return NoMemory();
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

absl::StatusOr<Device> DeviceOfProducer(PyObject* object) {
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
  return ParseDLPackDevice(pair->get(), "the result of __dlpack_device__");
}

Stream StreamForProducer(Device device, const Require& require) {
  // A stream of another GPU is no use to this producer.
  const bool moves =
      device.type == DeviceType::kCuda && require.device.has_value() &&
      require.device->type == DeviceType::kCuda && *require.device != device;
  return HasStreams(device) && !moves ? ResolveStream(require.stream, device)
                                      : Stream();
}

absl::StatusOr<Source> OpenProducer(PyObject* object, PyObject* method,
                                    const Require& require, Stream& stream) {
  const bool may_copy = AllowsCopy(require);
  NDBRIDGE_ASSIGN_OR_RETURN(const Device device, DeviceOfProducer(object));
  // The producer downloads what we cannot.
  const bool download = may_copy && require.device == Device{} &&
                        !device.host_readable() &&
                        (device.type != DeviceType::kCuda ||
                         absl::IsUnavailable(GpuOf(device).status()));
  const bool takes_stream = HasStreams(device) && !download;
  stream = takes_stream ? StreamForProducer(device, require) : Stream();
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef older,
      Checked(
          takes_stream
              ? Py_BuildValue("{sK}", "stream",
                              static_cast<unsigned long long>(
                                  NDBRIDGE_FAULT("producer_not_told_the_stream")
                                      ? Stream().handle
                                      : stream.handle))
              : PyDict_New()));
  // Copy::kAlways is not passed on: not every producer obeys it, or says so.
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef keywords,
      Checked(Py_BuildValue(
          download ? "{s(II)sOs(ii)}" : "{s(II)sO}", "max_version",
          kNewestDLPackVersion.major, kNewestDLPackVersion.minor, "copy",
          may_copy ? Py_None : Py_False, "dl_device", int{kDLCPU}, 0)));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckedCode(PyDict_Update(keywords.get(), older.get())));
  PyObject* result =
      PyObject_VectorcallDict(method, nullptr, 0, keywords.get());
  // A producer from before these keywords, which never copies. Python reports
  // an unknown keyword as TypeError itself: a subclass is the producer's own.
  if (result == nullptr && PyErr_Occurred() == PyExc_TypeError) {
    absl::Status first = StatusFromPythonError();
    result = PyObject_VectorcallDict(method, nullptr, 0, older.get());
    // A warning against the older form shows that it knew the newer one.
    if (result == nullptr && PyErr_ExceptionMatches(PyExc_Warning) != 0) {
      PyErr_Clear();
      return first;
    }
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
