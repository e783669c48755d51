// Recognizing SciPy's sparse classes. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_SCIPY_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_SCIPY_H_

#include <Python.h>

#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {

// `base` is "sparray", or "spmatrix" for the older classes.
inline bool IsOfScipy(PyTypeObject* type, const char* base) {
  static constinit Name module("scipy.sparse");
  return IsLoadedSubtype(type, module, base);
}

inline bool IsScipySparse(PyTypeObject* type) {
  return IsOfScipy(type, "sparray") || IsOfScipy(type, "spmatrix");
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_SCIPY_H_
