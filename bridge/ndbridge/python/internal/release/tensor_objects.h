// The Python objects that hold a Tensor, as every layer may know them.

#ifndef NDBRIDGE_PYTHON_INTERNAL_RELEASE_TENSOR_OBJECTS_H_
#define NDBRIDGE_PYTHON_INTERNAL_RELEASE_TENSOR_OBJECTS_H_

#include <Python.h>

#include <atomic>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// The start of such an object.
struct TensorHolder {
  PyObject header;
  Tensor tensor;
};

// The class ndbridge.Tensor, which only the package's own binary has.
struct TensorClass {
  PyTypeObject* type;
  absl::StatusOr<PyRef> (*make)(Tensor tensor);  // Needs the GIL.
};

// Null in every other binary, which goes through the package's C table.
NDBRIDGE_HIDDEN inline constinit std::atomic<const TensorClass*>
    own_tensor_class = nullptr;

// The tensor of `object`, if that is an ndbridge.Tensor of this binary's.
inline const Tensor* OwnTensorIn(PyObject* object) {
  const TensorClass* own = own_tensor_class.load(std::memory_order_acquire);
  return own != nullptr && Py_IS_TYPE(object, own->type)
             ? &reinterpret_cast<TensorHolder*>(object)->tensor
             : nullptr;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_RELEASE_TENSOR_OBJECTS_H_
