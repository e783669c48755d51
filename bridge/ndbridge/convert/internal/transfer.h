// Copies to, from and between GPUs. They may block, so hold no GIL. The views
// are valid and of one shape, and the cast is allowed.

#ifndef NDBRIDGE_CONVERT_INTERNAL_TRANSFER_H_
#define NDBRIDGE_CONVERT_INTERNAL_TRANSFER_H_

#include "absl/status/status.h"
#include "ndbridge/convert/internal/converter.h"
#include "ndbridge/core/tensor_view.h"
#include "ndbridge/device/internal/gpu.h"

namespace ndbridge::inline v1::internal {

// Whether Transfer handles this pair of devices.
bool IsTransfer(Device destination, Device source);

// The GPU on whose stream it does so.
absl::StatusOr<Gpu*> GpuOfTransfer(Device destination, Device source);

// Whether the GPU itself would read `source`, after Transfer has returned.
bool ReadsLater(const TensorView& destination, const TensorView& source,
                const Conversion& conversion);

// Refuses a cast or a reorder on a GPU, and scattered writes to one.
absl::Status CheckTransfer(const TensorView& destination,
                           const TensorView& source,
                           const Conversion& conversion);

// Copies in the order of `stream`, after CheckTransfer. A destination on the
// host is filled on return; one on a GPU when the stream gets there.
absl::Status Transfer(Gpu& gpu, const TensorView& destination,
                      const TensorView& source, const Conversion& conversion,
                      Stream stream);

// Blocks until the work that `stream` has now is done.
absl::Status AwaitStream(Gpu& gpu, Stream stream);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_TRANSFER_H_
