// Casts of dense runs of elements.

#ifndef NDBRIDGE_CONVERT_INTERNAL_CONVERTER_H_
#define NDBRIDGE_CONVERT_INTERNAL_CONVERTER_H_

#include "absl/status/status.h"
#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

struct Conversion {
  bool swap_source = false;
};

// Whether the cast is allowed. `scaled` says that the source has a scale.
absl::Status CheckCast(DType from, DType to, bool scaled);

// Converts one element. Returns false if an integer does not fit.
bool ConvertElement(DType from, const void* source, DType to,
                    void* destination);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_CONVERTER_H_
