// Converting to and from strings of a fixed length, which end in NULs unless
// they are full. Any thread.

#ifndef NDBRIDGE_CONVERT_INTERNAL_FIXED_TEXT_H_
#define NDBRIDGE_CONVERT_INTERNAL_FIXED_TEXT_H_

#include "ndbridge/convert/internal/converter.h"
#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

// Whether `dtype` is kString, `char[N]` or `char32[N]`.
bool IsTextDType(DType dtype);

// Converts one string, and writes nothing in a dry run. A kString result points
// into a `char[N]` source, and a kString source is UTF-8 to a `char32[N]`.
// Returns null, or why the string does not fit.
const char* ConvertText(DType from, const char* source, DType to,
                        char* destination, const Conversion& conversion);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_FIXED_TEXT_H_
