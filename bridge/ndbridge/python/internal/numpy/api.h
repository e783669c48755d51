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
#include <type_traits>

static_assert(std::is_same_v<npy_intp, int64_t>,
              "NumPy's lengths must be int64_t");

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

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_NUMPY_API_H_
