// Copies to, from and between GPUs. They may block, so hold no GIL. The views
// are valid and of one shape, and the cast is allowed.

#ifndef NDBRIDGE_CONVERT_INTERNAL_TRANSFER_H_
#define NDBRIDGE_CONVERT_INTERNAL_TRANSFER_H_

#include "absl/status/statusor.h"
#include "ndbridge/convert/internal/converter.h"
#include "ndbridge/core/tensor_view.h"
#include "ndbridge/device/internal/gpu.h"

namespace ndbridge::inline v1::internal {

// Whether Transfer handles this pair of devices.
bool IsTransfer(Device destination, Device source);

// Whether the driver can copy between these two layouts as they are, in a
// tolerable number of calls.
bool DriverCanCopy(const TensorView& destination, const TensorView& source,
                   const Conversion& conversion);

// Whether the driver copies from one to the other by itself, with no work for
// the host. Only that can be captured, and it reads the source later.
bool IsDirect(Gpu& gpu, const TensorView& destination, const TensorView& source,
              const Conversion& conversion);

// Refuses what would take a GPU kernel.
absl::Status CheckTransfer(const TensorView& destination,
                           const TensorView& source,
                           const Conversion& conversion);

// The error for a transfer that the host takes part in, during a capture.
absl::Status NotCapturable(const TensorView& destination,
                           const TensorView& source);

// These two copy in the order of `stream`, after CheckTransfer. The first
// returns at once.
absl::Status TransferDirectly(Gpu& gpu, const TensorView& destination,
                              const TensorView& source, Stream stream);
// The second is done with the host's side on return. If it has an event for the
// end of an upload anyway, it returns that, and otherwise null.
absl::StatusOr<Event> TransferThroughHost(Gpu& gpu,
                                          const TensorView& destination,
                                          const TensorView& source,
                                          const Conversion& conversion,
                                          Stream stream);

// Whichever of the two applies. A destination on the host is filled on return.
absl::Status Transfer(Gpu& gpu, const TensorView& destination,
                      const TensorView& source, const Conversion& conversion,
                      Stream stream);

// Blocks until the work that `stream` has now is done.
absl::Status AwaitStream(Gpu& gpu, Stream stream);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_TRANSFER_H_
