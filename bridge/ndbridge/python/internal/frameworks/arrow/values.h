// Making a tensor of the values of an Arrow column. It needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_VALUES_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_VALUES_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/python/internal/frameworks/arrow/format.h"
#include "ndbridge/python/internal/numpy/arrays.h"

namespace ndbridge::inline v1::internal {

// The columns of a frame have one owner.
using ArrowChunks = std::shared_ptr<std::vector<ArrowOwner<ArrowChunk>>>;

// The values of `rows`, in which FindNullRow has found nothing, and of which no
// range is empty. There is one axis for each level of lists. If the tensor
// shares memory, it holds `owner`.
absl::StatusOr<Source> GatherValues(ArrowChunks owner,
                                    std::vector<RowRange> rows, ColumnType type,
                                    const Require& require);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_VALUES_H_
