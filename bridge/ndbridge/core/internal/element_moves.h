// Moving elements of any size between places that do not overlap, and may be
// misaligned. Strides are in bytes. Any thread.

#ifndef NDBRIDGE_CORE_INTERNAL_ELEMENT_MOVES_H_
#define NDBRIDGE_CORE_INTERNAL_ELEMENT_MOVES_H_

#include <cstdint>

#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

// Moves `count` pieces of `size` bytes.
void MoveBytes(int64_t size, char* to, int64_t to_stride, const char* from,
               int64_t from_stride, int64_t count);

// Moves `count` elements, but not the padding of records. That may be other
// fields, as in NumPy's `array[["x", "y"]]`.
void MoveElements(DType dtype, char* to, int64_t to_stride, const char* from,
                  int64_t from_stride, int64_t count);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_ELEMENT_MOVES_H_
