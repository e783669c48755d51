// Making a tensor meet a requirement, with a copy only where one is needed.

#ifndef NDBRIDGE_CONVERT_CONFORM_H_
#define NDBRIDGE_CONVERT_CONFORM_H_

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1 {

// Returns a tensor that meets `require`, and shares the memory of `tensor` if
// it can. Otherwise the result is a writable copy, whose copy_reason() says
// why. Copying waits for the tensor's ReadyEvent, and returns the event's
// error. May be called on any thread.
//
// A copy to a GPU may still be in progress when Conform returns. If the source
// is in pinned or GPU memory, the copy keeps it alive, and you must not write
// to it until the result's Wait() returns. Any other source has been read
// completely by the time Conform returns.
//
// Fails with FailedPrecondition if a copy is needed but not allowed (see
// RequiredCopyReason), with InvalidArgument for a wrong shape, a cast that is
// not allowed or a scale that `require` does not accept, and with OutOfRange
// for an integer that does not fit. It can also fail with ResourceExhausted, or
// as AllocateOn does.
absl::StatusOr<Tensor> Conform(const Tensor& tensor, const Require& require);

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CONVERT_CONFORM_H_
