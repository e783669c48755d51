// The strided copy.

#ifndef NDBRIDGE_CONVERT_INTERNAL_ENGINE_H_
#define NDBRIDGE_CONVERT_INTERNAL_ENGINE_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "ndbridge/convert/internal/converter.h"
#include "ndbridge/core/internal/waiter.h"
#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1::internal {

// Below this, a copy ends sooner than the GIL would come back.
inline constexpr int64_t kLongCopyBytes = int64_t{512} << 10;

// Converts each element of `source` into `destination`. Both are valid host
// views of one shape that do not overlap; elements may be misaligned. Fails
// if a value does not fit or memory runs out, and may then have written part
// of the result. A long copy goes through `waiter`.
absl::Status RunCopy(const TensorView& destination, const TensorView& source,
                     const Conversion& conversion, Waiter waiter);

// The error of a RunCopy from `source` to the dtype `to` in which a value did
// not fit. It names the first such value in C order, and its index.
absl::Status OverflowErrorOf(const TensorView& source, DType to,
                             Conversion conversion);

// The error for the first number of `element`, which is at `place`.
absl::Status ValueDoesNotFit(const TensorView& element, bool byte_swapped,
                             const std::string& place, DType to);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_ENGINE_H_
