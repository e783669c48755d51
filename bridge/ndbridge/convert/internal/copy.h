// The public copies, for callers that hold the GIL.

#ifndef NDBRIDGE_CONVERT_INTERNAL_COPY_H_
#define NDBRIDGE_CONVERT_INTERNAL_COPY_H_

#include "absl/status/statusor.h"
#include "ndbridge/convert/internal/converter.h"
#include "ndbridge/core/internal/waiter.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1::internal {

// CopyInto for valid views.
absl::Status CopyIntoView(const TensorView& destination,
                          const TensorView& source, Conversion conversion,
                          Waiter waiter, Stream stream = {});

absl::StatusOr<Tensor> QuantizeWith(const Tensor& tensor, DType dtype,
                                    Quantization quantization,
                                    bool byte_swapped, Waiter waiter);

// Whether dequantized values of that shape can be written to a valid view.
absl::Status CheckDestination(const TensorView& destination,
                              absl::Span<const int64_t> shape);

// A `destination` that is not null has that dtype, and is the result.
absl::StatusOr<Tensor> DequantizeWith(const Tensor& tensor, DType dtype,
                                      Waiter waiter,
                                      const Tensor& destination = {});

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_COPY_H_
