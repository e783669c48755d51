// DLPack in Python: capsules, and both sides of `__dlpack__`. Everything needs
// the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_DLPACK_CAPSULES_H_
#define NDBRIDGE_PYTHON_INTERNAL_DLPACK_CAPSULES_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "ndbridge/core/internal/dlpack.h"
#include "ndbridge/python/internal/numpy/arrays.h"
#include "ndbridge/python/internal/release/tensor_objects.h"

namespace ndbridge::inline v1::internal {

template <class Managed>
inline constexpr const char* kCapsuleName =
    kIsLegacy<Managed> ? "dltensor" : "dltensor_versioned";

// Takes ownership, even on failure. The deleter runs through the decref cache,
// because foreign ones take the GIL.
template <class Managed>
absl::StatusOr<Source> OpenManaged(Managed* managed);

// A device as `__dlpack_device__` returns it. `name` is for the error.
absl::StatusOr<Device> ParseDLPackDevice(PyObject* pair, const char* name);

// Consumes a capsule of either kind.
absl::StatusOr<Source> OpenCapsule(PyObject* capsule);

// A capsule that FromPython may consume in place of `capsule`, or `capsule`
// itself if it holds no tensor.
absl::StatusOr<PyRef> ShareCapsule(PyObject* capsule);

// What the object's `__dlpack_device__` says, or the CPU if it does not say.
absl::StatusOr<Device> DeviceOfProducer(PyObject* object);

// The stream to name to a producer on `device`.
Stream StreamForProducer(Device device, const Require& require);

// Calls `method`, the `__dlpack__` of `object`, and sets `stream` to the one
// that it was given.
absl::StatusOr<Source> OpenProducer(PyObject* object, PyObject* method,
                                    const Require& require, Stream& stream);

// Ends an export at once; see ReleaseNow.
template <class Managed>
void DeleteNow(Managed* managed) {
  OwnedDLPack<Managed> owned(managed);
  ReleaseNow(ReclaimExport(owned));
}

// The methods of an object that begins with a TensorHolder.
PyMethodDef DLPackMethod();
PyMethodDef DLPackDeviceMethod();

// An object with those two methods and nothing else.
absl::StatusOr<PyRef> NewExporter(Tensor tensor);
absl::Status ReadyExporterType();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_DLPACK_CAPSULES_H_
