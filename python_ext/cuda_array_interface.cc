#include <string>

#include "ndbridge/core/internal/fault_points.h"
#include "ndbridge/core/internal/status_macros.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/device/internal/gpu.h"
#include "ndbridge/device/internal/order.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/python/internal/numpy/dtypes.h"
#include "python_ext/arguments.h"
#include "python_ext/tensor_type.h"

namespace ndbridge::python_ext {

absl::StatusOr<PyRef> CudaArrayInterface(PyObject* self) {
  const Tensor& tensor = TensorOf(self);
  const TensorView& view = tensor.view();
  // Consumers probe with hasattr, and then try DLPack.
  if (!internal::HasStreams(view.device)) {
    return Checked(PyErr_Format(PyExc_AttributeError,
                                "a tensor on %s has no CUDA array interface",
                                DeviceName(view.device).c_str()));
  }
  if (const absl::Status plain =
          internal::CheckUnscaled(view, "the CUDA array interface");
      !plain.ok()) {
    return Checked(PyErr_Format(PyExc_AttributeError, "%s",
                                std::string(plain.message()).c_str()));
  }
  if (const DTypeInfo& info = Info(view.dtype);
      info.buffer == nullptr || info.dlpack < 0) {
    return Checked(PyErr_Format(
        PyExc_AttributeError, "the CUDA array interface has no type for %s%s",
        info.name, info.dlpack < 0 ? "" : "; use DLPack"));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(PyObject * descriptor,
                            internal::DescriptorOf(view.dtype));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef typestr,
                            Checked(PyObject_GetAttrString(descriptor, "str")));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef shape, TupleOf(view.shape));
  PyRef strides = PyRef::NewRef(Py_None);
  if (!view.HasOrder(Order::kC)) {
    NDBRIDGE_ASSIGN_OR_RETURN(strides, TupleOf(view.byte_strides));
  }
  // The legacy stream lives for ever, and is where torch, which ignores this
  // field, works by default.
  if (!NDBRIDGE_FAULT("array_interface_does_not_wait")) {
    NDBRIDGE_RETURN_IF_ERROR(LendOnLegacyStream(self).status());
  }
  const PyRef stream = internal::HasStreamEvent(tensor)
                           ? PyRef::Steal(PyLong_FromLong(1))
                           : PyRef::NewRef(Py_None);
  return Checked(Py_BuildValue(
      "{sisOsOsOs(KO)sO}", "version", 3, "shape", shape.get(), "strides",
      strides.get(), "typestr", typestr.get(), "data",
      static_cast<unsigned long long>(
          view.size() != 0 ? reinterpret_cast<uintptr_t>(view.data) : 0),
      view.writable ? Py_False : Py_True, "stream", stream.get()));
}

}  // namespace ndbridge::python_ext
