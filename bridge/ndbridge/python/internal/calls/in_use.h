// Whether Python still has the memory that a call was given.

#ifndef NDBRIDGE_PYTHON_INTERNAL_CALLS_IN_USE_H_
#define NDBRIDGE_PYTHON_INTERNAL_CALLS_IN_USE_H_

#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1::internal {

// Any thread may call these, with or without the GIL. They take the GIL only if
// something other than `tensor` refers to its memory.

// The public InUse. Its cost does not grow with Python's heap, so garbage that
// has grown old counts as a use.
bool MayBeInUse(const Tensor& tensor);

// Whether the memory stays in use when all garbage has been collected, and
// other threads have had a second to finish their releases. It is false once
// Python has ended, since no array is left then.
bool StaysInUse(const Tensor& tensor);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_CALLS_IN_USE_H_
