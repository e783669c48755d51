// Sharing a tensor where that meets the caller's needs, and copying otherwise.

#ifndef NDBRIDGE_CONVERT_CONFORM_H_
#define NDBRIDGE_CONVERT_CONFORM_H_

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1 {

// A tensor that meets `require`. It shares the memory of `tensor` if it can;
// otherwise it is a writable copy whose copy_reason() says why. A copy waits
// for the tensor's ReadyEvent, and passes on its error. Any thread.
//
// A copy to a GPU may still be travelling on return. It keeps a pinned or GPU
// source alive meanwhile, which must not be written to; any other source has
// been read already.
//
// Fails with FailedPrecondition if a needed copy is forbidden (see
// RequiredCopyReason), InvalidArgument for a wrong shape or a cast that is not
// allowed, OutOfRange for an integer that does not fit, ResourceExhausted, or
// as AllocateOn does.
absl::StatusOr<Tensor> Conform(const Tensor& tensor, const Require& require);

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CONVERT_CONFORM_H_
