// Between DType and NumPy's descriptors. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_NUMPY_DTYPES_H_
#define NDBRIDGE_PYTHON_INTERNAL_NUMPY_DTYPES_H_

#include <Python.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// Filled on first need, and never emptied.
struct NumpyCache {
  // NumPy's own type numbers, and the first of the registered ones, from 256.
  static constexpr size_t kTypeNumbers = 512;

  std::atomic<PyTypeObject*> array_type;
  std::atomic<PyObject*> descriptors[kDTypeCount];
  std::atomic<uint8_t> by_type_number[kTypeNumbers];  // A DType plus 1, or 0.
};

NDBRIDGE_HIDDEN extern NumpyCache numpy_cache;

// Loads NumPy's C API and its built-in types.
absl::Status ImportNumpy();

// The descriptor that NumPy sees `dtype` as, borrowed for ever. Imports
// ml_dtypes on first need. `tagged` names a quantized type in a record.
absl::StatusOr<PyObject*> DescriptorOf(DType dtype, bool tagged = false);

// The same for the user, who may rename the fields of a record's descriptor.
absl::StatusOr<PyRef> NewDescriptor(DType dtype, bool tagged = false);

// `np.dtype(description)`.
absl::StatusOr<PyRef> ToDescriptor(PyObject* description);

struct NumpyDType {
  DType dtype;
  bool byte_swapped;
  bool partly_native = false;  // Only some fields of a record are swapped.
};

// What a descriptor stands for, or a TypeError that names it. Every text type
// and `object` stand for kString.
absl::StatusOr<NumpyDType> Classify(PyObject* descriptor);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_NUMPY_DTYPES_H_
