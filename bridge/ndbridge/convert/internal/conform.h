// Conform, for sources that a Tensor alone does not describe.

#ifndef NDBRIDGE_CONVERT_INTERNAL_CONFORM_H_
#define NDBRIDGE_CONVERT_INTERNAL_CONFORM_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "ndbridge/convert/internal/placement.h"
#include "ndbridge/convert/internal/waiter.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/copy_reason.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1::internal {

struct SourceFacts {
  bool byte_swapped = false;
  // The tensor is already a copy of what the caller passed, for this reason.
  CopyReason copied = CopyReason::kNone;
  // Nobody else can reach that copy, so it satisfies Copy::kAlways.
  bool private_copy = false;
  // The values were Python numbers, so their dtype is only NumPy's guess.
  bool guessed_dtype = false;
  // Copy even if everything matches, for this reason.
  CopyReason must_copy = CopyReason::kNone;
  // If not 0, the producer's CUDA stream, which must wait for a copy.
  uintptr_t producer_stream = 0;

  friend bool operator==(const SourceFacts&, const SourceFacts&) = default;
};

absl::StatusOr<Tensor> ConformSource(const Tensor& tensor,
                                     const Require& require,
                                     const SourceFacts& facts, Waiter waiter);

// Whether `view` certainly meets `require` as it is. Formats no error.
bool Meets(const TensorView& view, const Require& require);

inline bool AllowsCopy(const Require& require) {
  return require.copy == Copy::kAlways ||
         (require.copy == Copy::kIfNeeded && !require.writable);
}

// The error for a copy that `require` does not allow, and is needed for
// `reason`, which `why` puts in words.
absl::Status RefuseCopy(CopyReason reason, absl::string_view why,
                        const Require& require);

// OK if `require` lets a copy be made; otherwise the error that explains
// `reason`.
absl::Status CheckCopyAllowed(CopyReason reason, const TensorView& view,
                              const Require& require);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_CONFORM_H_
