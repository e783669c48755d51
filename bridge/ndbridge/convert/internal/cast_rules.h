// Which casts are allowed, and which may lose a value. Any thread.

#ifndef NDBRIDGE_CONVERT_INTERNAL_CAST_RULES_H_
#define NDBRIDGE_CONVERT_INTERNAL_CAST_RULES_H_

#include <string>

#include "absl/status/status.h"
#include "ndbridge/convert/copy.h"
#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

constexpr bool IsInteger(DType dtype) {
  return Info(dtype).kind == DTypeKind::kSigned ||
         Info(dtype).kind == DTypeKind::kUnsigned;
}

// Whether the cast is allowed. One integer type may become any other, because
// the copy checks each value. Whole floats never pass for integers, nor 0 and 1
// for booleans: they are as often a measurement or an index, and the values
// would then choose between a function's overloads. Records are cast field by
// field, by name, and may lose the fields that `to` lacks.
absl::Status CheckCast(DType from, DType to, Rounding round = Rounding::kNone);

// The same for a source without a scale, with no error to format.
bool CanCast(DType from, DType to);

// For a cast that is allowed: whether a copy must check each value, because
// `to` has integers, times or strings that cannot hold some value of `from`.
bool CanOverflow(DType from, DType to);

// For records that can be cast but are not StoredAlike, a clause such as "field
// 'x' is float64, not float32". `path` comes before each name.
std::string FirstDifference(DType given, DType wanted,
                            const std::string& path = "");

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_CAST_RULES_H_
