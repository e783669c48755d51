// Making an ndarray over a valid layout. Inline, because it is hot. Everything
// needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_NUMPY_NEW_ARRAY_H_
#define NDBRIDGE_PYTHON_INTERNAL_NUMPY_NEW_ARRAY_H_

#include <Python.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/numpy/dtypes.h"
#include "ndbridge/python/internal/release/releaser.h"

namespace ndbridge::inline v1::internal {

// The descriptor of a type that NumPy can view and has already seen, or null.
inline PyObject* KnownDescriptor(DType dtype) {
  if (static_cast<size_t>(dtype) >= kDTypeCount || dtype == DType::kString) {
    return nullptr;
  }
  return numpy_cache.descriptors[static_cast<size_t>(dtype)].load(
      std::memory_order_acquire);
}

// Consumes `releaser`, and returns a new reference, or null with an exception
// set. Null `strides` mean C order.
NDBRIDGE_INLINE PyObject* NewArray(Releaser* releaser, PyObject* descriptor,
                                   const void* data,
                                   absl::Span<const int64_t> shape,
                                   const int64_t* strides, bool writable) {
  // Given null, NumPy would allocate and own a buffer.
  alignas(64) static char nothing;
  releaser->writable = writable;
  PyObject* array = PyArray_NewFromDescr(
      &PyArray_Type, AsDescr(Py_NewRef(descriptor)),
      static_cast<int>(shape.size()), AsPythonLengths(shape.data()),
      AsPythonLengths(strides),
      data != nullptr ? const_cast<void*>(data) : &nothing,
      writable ? NPY_ARRAY_WRITEABLE : 0, nullptr);
  if (array == nullptr) [[unlikely]] {
    const PendingErrorSaved saved;
    DropReference(&releaser->header);
    return nullptr;
  }
  SetBaseOfNewArray(array, &releaser->header);
  return array;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_NUMPY_NEW_ARRAY_H_
