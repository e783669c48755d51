// Copies in which a dtype is a record, a time or a fixed string. They never
// write the padding of a record. Any thread.

#ifndef NDBRIDGE_CONVERT_INTERNAL_DESCRIBED_COPY_H_
#define NDBRIDGE_CONVERT_INTERNAL_DESCRIBED_COPY_H_

#include <string>

#include "absl/status/status.h"
#include "ndbridge/convert/internal/converter.h"
#include "ndbridge/convert/internal/tiling.h"
#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

// RunTiles for such a copy, whose cast is allowed. kOverflow stands for any
// value that does not fit.
CopyResult RunDescribed(CopyJob& job, DType from, DType to,
                        const Conversion& conversion);

// The error for an `element` that RunDescribed refuses, which is at `place`.
absl::Status MisfitErrorOf(const char* element, DType from, DType to,
                           Conversion conversion, const std::string& place);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_DESCRIBED_COPY_H_
