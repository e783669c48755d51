// JAX's arrays, both ways.

#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/capsules.h"
#include "ndbridge/python/internal/dlpack/consumers.h"
#include "ndbridge/python/internal/frameworks/frameworks.h"
#include "ndbridge/python/to_numpy.h"

namespace ndbridge::inline v1::internal {
namespace {

struct JaxDevices {
  Py_ssize_t count;
  bool on_host;
};

absl::StatusOr<JaxDevices> DevicesOf(PyObject* array) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef set, CallMethod(array, "devices"));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef all,
                            Checked(PySequence_Tuple(set.get())));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef platform,
      Attribute(Checked(PySequence_GetItem(all.get(), 0)), "platform"));
  return JaxDevices{PyTuple_GET_SIZE(all.get()), Str(platform.get()) == "cpu"};
}

// The device or sharding of `like`. A sharding fits one shape, so an `array` of
// another is replicated over the same devices.
absl::StatusOr<PyRef> PlaceLike(PyObject* like, PyObject* array) {
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef place, Attribute(like, "device"));
  static constinit Name mesh_name("mesh");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef mesh,
                            OptionalAttribute(place.get(), mesh_name));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef theirs, Attribute(like, "shape"));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef ours, Attribute(array, "shape"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const bool fits,
      IsTruthy(Checked(PyObject_RichCompare(theirs.get(), ours.get(), Py_EQ))));
  if (!mesh || fits) return place;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef module,
                            Checked(PyImport_ImportModule("jax.sharding")));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef whole,
                            CallMethod(module.get(), "PartitionSpec"));
  return CallMethod(module.get(), "NamedSharding", "OO", mesh.get(),
                    whole.get());
}

// `jax.device_put` takes every dtype of JAX's, and any device. It shares an
// aligned array's memory, and never writes to it.
absl::StatusOr<PyRef> PutOnDevice(const Tensor& tensor, PyObject* like,
                                  bool placed) {
  NDBRIDGE_RETURN_IF_ERROR(CheckWidth(kJax, tensor.view().dtype));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef array, ToNumpy(tensor));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef place,
      placed ? PlaceLike(like, array.get()) : PyRef::NewRef(Py_None));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef put,
                            ImportAttribute("jax", "device_put"));
  return Checked(PyObject_CallFunctionObjArgs(put.get(), array.get(),
                                              place.get(), nullptr));
}

// Whether `like` is on the host, but not where DLPack would put an array.
absl::StatusOr<bool> IsOnAnotherHostDevice(PyObject* like) {
  const absl::StatusOr<JaxDevices> devices = DevicesOf(like);
  // A deleted array, or a tracer, has no device to follow.
  if (IsOrdinaryError(devices.status())) return false;
  if (!devices.ok()) return devices.status();
  if (!devices->on_host || devices->count > 1) return devices->on_host;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef number,
                            Attribute(Attribute(like, "device"), "id"));
  return Str(number.get()) != "0";
}

}  // namespace

bool IsJaxType(PyTypeObject* type) {
  static constinit Name module("jax");
  return IsLoadedSubtype(type, module, "Array");
}

absl::StatusOr<Source> OpenJaxArrayOnHost(PyObject* object,
                                          const Require& require,
                                          const absl::Status& refusal) {
  const absl::StatusOr<JaxDevices> devices = DevicesOf(object);
  if (!devices.ok()) {
    return IsOrdinaryError(devices.status()) ? refusal : devices.status();
  }
  // `__array__` ignores `copy=False`, so it cannot be asked.
  const bool gathered = devices->count > 1 || !devices->on_host;
  if (gathered && !AllowsCopy(require)) {
    return RefuseCopy(CopyReason::kDevice,
                      devices->count > 1
                          ? absl::StrCat("the JAX array is spread over ",
                                         devices->count, " devices")
                          : "JAX can give this array only through the host",
                      require);
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef array, AnyToArray(object));
  NDBRIDGE_ASSIGN_OR_RETURN(Source source, OpenArray(array.get(), require));
  if (gathered) {
    source.facts.copied = CopyReason::kDevice;
    return source;
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef address,
                            CallMethod(object, "unsafe_buffer_pointer"));
  const TensorView& view = source.held.tensor.view();
  if (view.size() == 0 || PyLong_AsVoidPtr(address.get()) == view.data) {
    return source;
  }
  if (PyErr_Occurred() != nullptr) return StatusFromPythonError();
  if (!AllowsCopy(require)) {
    return RefuseCopy(CopyReason::kPacking,
                      absl::StrCat("JAX exports ", Info(view.dtype).name,
                                   " only by unpacking it"),
                      require);
  }
  source.facts.copied = CopyReason::kPacking;
  return source;
}

absl::StatusOr<PyRef> GiveToJax(const Tensor& tensor, PyObject* like) {
  if (const DType dtype = tensor.view().dtype; IsWideFloat(PartOf(dtype)))
    return BufferError("JAX has no type for ", Info(dtype).name);
  if (const DTypeInfo& info = Info(tensor.view().dtype);
      tensor.view().device.host_readable() && info.numeric()) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const bool placed,
        like != nullptr ? IsOnAnotherHostDevice(like) : false);
    if (placed || info.sub_byte() || info.dlpack < 0) {
      return PutOnDevice(tensor, like, placed);
    }
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor safe, SuitTo(kJax, tensor));
  return CallImported("jax.numpy", "from_dlpack", NewExporter(std::move(safe)));
}

}  // namespace ndbridge::inline v1::internal
