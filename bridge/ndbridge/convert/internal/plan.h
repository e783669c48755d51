// Deciding what a requirement takes of a tensor, and why. These functions read
// no element, call no driver and change nothing. Any thread.

#ifndef NDBRIDGE_CONVERT_INTERNAL_PLAN_H_
#define NDBRIDGE_CONVERT_INTERNAL_PLAN_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/copy_reason.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/tensor_spec.h"
#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1::internal {

// What is known of a source beyond its view.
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
  // If not 0, the producer's stream, on which it has just been opened.
  uintptr_t producer_stream = 0;
  // Somebody may take the result for the source, so a copy that the
  // requirement did not ask for must be read-only.
  bool protects_copy = false;

  friend bool operator==(const SourceFacts&, const SourceFacts&) = default;
};

struct Plan {
  bool copies;
  // Why the result does not share what the user passed, or kNone. The source
  // may be that copy already.
  CopyReason reason;
  // These three describe the result.
  DType dtype;
  Device device;
  bool packed;
  bool read_only_copy;
  // Shared managed memory can be used on any GPU, so it must also outlive the
  // work of the one that the caller names.
  bool holds_for_gpu;
};

// The plan for a valid `view`, whose `scale` may be null. Fails as Conform does
// before it touches memory.
absl::StatusOr<Plan> MakePlan(const TensorView& view, const Quantization* scale,
                              const Require& require,
                              const SourceFacts& facts = {});

bool HasRequiredOrder(const TensorView& view, const Require& require);

// Whether `view` certainly meets `require` as it is. Formats no error.
bool Meets(const TensorView& view, const Require& require);

// For a borrow, whose result is only `view`: fails if that has a scale of which
// `require` shows no knowledge.
absl::Status CheckBorrowable(const TensorView& view, const Require& require);

inline bool NamesDType(const Require& require) {
  return require.dtype.has_value() || !require.dtypes.empty();
}

// Whether C++ on the CPU may read `view` or a field of it as `bool`, which is
// so if `require` names the dtype. Each byte must then be 0 or 1.
inline bool MayBeReadAsBool(const TensorView& view, const Require& require) {
  return NamesDType(require) && HoldsBool(view.dtype) &&
         (view.device == Device{} ||
          (view.device.host_readable() && require.device == Device{}));
}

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

#endif  // NDBRIDGE_CONVERT_INTERNAL_PLAN_H_
