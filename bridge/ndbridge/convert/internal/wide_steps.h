// The steps for float80 and binary128, which no SIMD target has. Any thread.

#ifndef NDBRIDGE_CONVERT_INTERNAL_WIDE_STEPS_H_
#define NDBRIDGE_CONVERT_INTERNAL_WIDE_STEPS_H_

#include <cstddef>

#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

// To a wide float, from another or from a real type of 64 bits.
Step CastToWide(DType from, DType to);

// From a wide float to float64. With `to_odd`, rounding again is still exact.
Step WideToDouble(DType from, bool to_odd);

// From a wide float to int64 or uint64, as Loops::round does.
Step RoundWide(DType from, bool is_signed);

// Copies float80s, with zeros for their padding, which may hold stale bytes.
bool CopyFloat80(const char* source, char* destination, size_t count,
                 const StepParameters& parameters);

// From a wide float to its complex type.
bool AppendWideZero(const char* source, char* destination, size_t count,
                    const StepParameters& parameters);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_WIDE_STEPS_H_
