// Casts of numbers that lie far apart, such as one field of many records.
// Moving them together for a SIMD loop would take longer than the cast. Any
// thread.

#ifndef NDBRIDGE_CONVERT_INTERNAL_STRIDED_CASTS_H_
#define NDBRIDGE_CONVERT_INTERNAL_STRIDED_CASTS_H_

#include <cstdint>

#include "ndbridge/convert/internal/converter.h"
#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

// Converts the items at `count` places, which may be misaligned, and whose
// strides are in bytes. Returns false if an integer does not fit.
using StridedCast = bool (*)(char* to, int64_t to_stride, const char* from,
                             int64_t from_stride, int64_t count);

// A loop for so many dense `items` at each place, or null. It gives the same
// results as a Converter. There are loops for one of C++'s integers, and for up
// to four of float or double.
StridedCast FindStridedCast(DType from, DType to, int64_t items,
                            const Conversion& conversion);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_STRIDED_CASTS_H_
