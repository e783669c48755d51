// Finding a null in an Arrow array of any type. A row is null if its own bit
// says so, and also if a field or an item of it is, or the entry of a
// dictionary or the run that it stands for.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_NULLS_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_NULLS_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "ndbridge/python/internal/frameworks/arrow/format.h"

namespace ndbridge::inline v1::internal {

// The first null among `count` rows from `first`, counted from `first`. Fails
// if the array is malformed. It does not look into unions, or into lists whose
// lengths vary, since those make no tensor.
absl::StatusOr<std::optional<int64_t>> FindNullRow(const ArrowType& type,
                                                   const ArrowChunk& chunk,
                                                   int64_t first,
                                                   int64_t count);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_NULLS_H_
