// Memory for a kernel's results. It needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_KERNELS_RESULTS_H_
#define NDBRIDGE_PYTHON_INTERNAL_KERNELS_RESULTS_H_

#include <Python.h>

#include <cstring>

#include "absl/status/statusor.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// NumPy would not zero the padding of records.
inline bool NumpyCanAllocate(DType dtype) { return Info(dtype).numeric(); }

// An ndarray with memory of its own, or null with an exception set.
inline PyObject* NewArray(PyObject* descriptor, absl::Span<const int64_t> shape,
                          Order order) {
  PyObject* array = PyArray_NewFromDescr(
      &PyArray_Type, AsDescr(Py_NewRef(descriptor)),
      static_cast<int>(shape.size()), AsPythonLengths(shape.data()), nullptr,
      nullptr, order == Order::kF ? NPY_ARRAY_F_CONTIGUOUS : 0, nullptr);
  // A kernel does not write the padding of an x87 number.
  if (const int type = AsDescr(descriptor)->type_num;
      (type == NPY_LONGDOUBLE || type == NPY_CLONGDOUBLE) && array != nullptr)
      [[unlikely]] {
    std::memset(PyArray_DATA(AsArray(array)), 0,
                PyArray_NBYTES(AsArray(array)));
  }
  return array;
}

// A writable tensor on the CPU, from the allocator of the framework of `like`.
// Null `like` stands for NumPy. For that, and as a rule for torch, `object` is
// set to the result. Any other tensor is shared by ToPythonLike, after it is
// filled.
//
// JAX and TensorFlow offer no allocator. For those, and for a form that a
// framework cannot allocate, the memory is ndbridge's.
absl::StatusOr<Tensor> AllocateOnCpuLike(PyObject* like, DType dtype,
                                         const Dims& shape,
                                         const AllocateOptions& options,
                                         PyRef& object);

// The public AllocateLike.
absl::StatusOr<Tensor> AllocateOnDeviceOf(PyObject* like, DType dtype,
                                          const Dims& shape,
                                          const AllocateOptions& options);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_KERNELS_RESULTS_H_
