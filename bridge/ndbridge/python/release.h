// Dropping Python objects from threads that do not hold the GIL.

#ifndef NDBRIDGE_PYTHON_RELEASE_H_
#define NDBRIDGE_PYTHON_RELEASE_H_

#include <Python.h>

#include <cstddef>

#include "absl/status/status.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1 {

// Imports NumPy and joins this binary to the interpreter's decref cache. Every
// function that needs the GIL does this itself, so call it only to fail early,
// or before DelayedDecref in a binary that calls nothing else.
//
// Needs the GIL; cheap to repeat. Fails if NumPy 2 cannot be imported, in a
// sub-interpreter, and after Python has been finalized once.
absl::Status Initialize();

// Takes over one reference to `object`, which may be null, and drops it later
// under the GIL. Any thread, under any lock: it never waits and runs no Python
// code. Once Python is exiting, or if 24 bytes cannot be allocated, the
// reference leaks.
void DelayedDecref(PyObject* object);

// Returns once everything that any module dropped before the call is released,
// with the number of releases that it ran or waited for. That includes
// destructors that block. Inside a release it returns 0 at once.
//
// Never needed: releases run by themselves. Needs the GIL, which it gives up
// while it waits. It may run any `__del__`, so hold no lock.
size_t DrainDecrefCache();

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_PYTHON_RELEASE_H_
