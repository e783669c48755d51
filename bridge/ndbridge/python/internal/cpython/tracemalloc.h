// tracemalloc's C functions. CPython 3.11's header leaves out the `extern "C"`.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CPYTHON_TRACEMALLOC_H_
#define NDBRIDGE_PYTHON_INTERNAL_CPYTHON_TRACEMALLOC_H_

#include <Python.h>

#include <cstddef>
#include <cstdint>

namespace ndbridge::inline v1::internal::tracemalloc {

extern "C" {
PyAPI_FUNC(int)
    PyTraceMalloc_Track(unsigned domain, uintptr_t address, size_t bytes);
PyAPI_FUNC(int) PyTraceMalloc_Untrack(unsigned domain, uintptr_t address);
}

// It needs no GIL before 3.12.9 and 3.13.2.
inline bool IsTracing() { return PyTraceMalloc_Untrack(0, 0) != -2; }

}  // namespace ndbridge::inline v1::internal::tracemalloc

#endif  // NDBRIDGE_PYTHON_INTERNAL_CPYTHON_TRACEMALLOC_H_
