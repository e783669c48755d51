// What a producer exported for an overload that was not called. It may be
// unable to export twice, so the tensor waits here for the next attempt, until
// it is used or the producer dies. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_KEPT_EXPORTS_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_KEPT_EXPORTS_H_

#include "ndbridge/core/tensor.h"
#include "ndbridge/python/internal/frameworks/kept_beside.h"

namespace ndbridge::inline v1::internal {

using KeptExports = KeptBeside<Tensor>;

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_KEPT_EXPORTS_H_
