// NumPy's C API, with a function table that is ours alone. No public header
// may include this.

#ifndef NDBRIDGE_PYTHON_INTERNAL_NUMPY_API_H_
#define NDBRIDGE_PYTHON_INTERNAL_NUMPY_API_H_

#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL ndbridge_v1_numpy_api
#ifndef NDBRIDGE_DEFINE_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <cstdint>

#include "absl/types/span.h"

static_assert(sizeof(npy_intp) == sizeof(int64_t),
              "ndbridge needs a 64-bit system");

namespace ndbridge::inline v1::internal {

inline PyArrayObject* AsArray(PyObject* object) {
  return reinterpret_cast<PyArrayObject*>(object);
}
inline PyArray_Descr* AsDescr(PyObject* object) {
  return reinterpret_cast<PyArray_Descr*>(object);
}
template <class T>
PyObject* AsObject(T* object) {
  return reinterpret_cast<PyObject*>(object);
}

// Python's lengths and ours have one size, but one may be `long` and the other
// `long long`. No function may write them as one type and read them as the
// other.
inline Py_ssize_t* AsPythonLengths(const int64_t* lengths) {
  return reinterpret_cast<Py_ssize_t*>(const_cast<int64_t*>(lengths));
}
inline absl::Span<const int64_t> ShapeOf(PyArrayObject* array) {
  return {reinterpret_cast<const int64_t*>(PyArray_DIMS(array)),
          static_cast<size_t>(PyArray_NDIM(array))};
}
inline absl::Span<const int64_t> StridesOf(PyArrayObject* array) {
  return {reinterpret_cast<const int64_t*>(PyArray_STRIDES(array)),
          static_cast<size_t>(PyArray_NDIM(array))};
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_NUMPY_API_H_
