// NumPy's C API, with a function table that is ours alone, and the private
// parts of NumPy that ndbridge uses. No public header may include this.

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

// All that PyArray_SetBaseObject does for a new array and a base that is no
// array, without the calls that would slow each export. The field is private,
// but NumPy's own inline functions read it, so it stays where it is in NumPy 2.
// The import of NumPy's table fails for any other layout.
inline void SetBaseOfNewArray(PyObject* array, PyObject* base) {
  reinterpret_cast<PyArrayObject_fields*>(array)->base = base;
}

// NumPy keeps what it took through DLPack in a capsule with one of these
// private names, and has no public way back to that. If it renames them, an
// import holds the array itself, which is as safe.
inline constexpr char kNumpyCapsule[] = "numpy_dltensor_versioned";
inline constexpr char kNumpyLegacyCapsule[] = "numpy_dltensor";

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_NUMPY_API_H_
