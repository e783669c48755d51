// Making a tensor of the values of an Arrow column. It needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_VALUES_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_VALUES_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/python/internal/frameworks/arrow/format.h"
#include "ndbridge/python/internal/numpy/arrays.h"

namespace ndbridge::inline v1::internal {

// The values of `chunks`, which have `rows` rows in all, and of which none is
// empty or has a null. There is one axis for each level of lists. If the tensor
// shares a chunk, it takes that over.
absl::StatusOr<Source> GatherValues(absl::Span<ArrowOwner<ArrowChunk>> chunks,
                                    int64_t rows, const ColumnType& type,
                                    const Require& require);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_VALUES_H_
