#ifndef PYTHON_EXT_PINNED_ALLOCATOR_H_
#define PYTHON_EXT_PINNED_ALLOCATOR_H_

#include <cstddef>

#include "ndbridge/python/internal/numpy/api.h"

namespace ndbridge::python_ext {

// NumPy's allocation functions, over pinned memory. They need no GIL.
PyDataMemAllocator PinnedAllocator(size_t alignment);

}  // namespace ndbridge::python_ext

#endif  // PYTHON_EXT_PINNED_ALLOCATOR_H_
