// The package's functions over the copy engine.

#ifndef PYTHON_EXT_COPIES_H_
#define PYTHON_EXT_COPIES_H_

#include <Python.h>

#include "absl/status/status.h"

namespace ndbridge::python_ext {

// Adds copy_into, quantize and their kin to `module`. Needs the GIL.
absl::Status AddCopyFunctions(PyObject* module);

// Adds the helper of `aligned_allocations` to `module`. Needs the GIL.
absl::Status AddAllocatorFunctions(PyObject* module);

}  // namespace ndbridge::python_ext

#endif  // PYTHON_EXT_COPIES_H_
