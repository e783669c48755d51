// Linear quantization, by ONNX's formulas. Every function borrows its
// arguments, and may be called on any thread.

#ifndef NDBRIDGE_CONVERT_QUANTIZE_H_
#define NDBRIDGE_CONVERT_QUANTIZE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1 {

// Returns a new tensor in C order, with `clamp(round(x / scale) + zero_point)`
// for each element `x`. The result carries `quantization`. The division is done
// in float32, and ties round to even.
//
// `dtype` may be a quantized type, int32, or a plain integer of up to 16 bits.
// It may also be a signed float of up to 8 bits. Such a float has no zero
// point, and each element becomes the finite value nearest to `x / scale`.
//
// Fails with InvalidArgument unless `tensor` holds floats that the CPU can
// read, each scale is positive and finite, and the numbers of scales and zero
// points match the axis. It also does so for a NaN, if `dtype` has none, and
// for a `quantization` that was computed for another dtype. Fails with
// OutOfRange for a zero point that `dtype` cannot hold, and as Tensor::Wait and
// Tensor::Allocate do.
absl::StatusOr<Tensor> Quantize(const Tensor& tensor, DType dtype,
                                const Quantization& quantization);

// Returns a new tensor of `(stored - zero_point) * scale`, using the tensor's
// own quantization. The values are computed in float32 and then cast to
// `dtype`, which must be a float type. Fails in the ways that Quantize does,
// and if the tensor has no scale.
absl::StatusOr<Tensor> Dequantize(const Tensor& tensor,
                                  DType dtype = DType::kFloat32);

// The modes of TensorFlow's QuantizeV2.
enum class RangeMode : uint8_t {
  // MIN_FIRST. Use it for MIN_COMBINED too.
  kMinFirst,
  // SCALED, whose zero point is 0.
  kScaled,
  // SCALED with `narrow_range`.
  kScaledNarrow,
};

// Returns the scale and zero point for TensorFlow's `min_range` and
// `max_range`. The range is first widened to contain 0, and to span at least
// 0.01 and at least 1% of the larger bound's magnitude. The result remembers
// `dtype`, so every function refuses to use it for another.
//
// Fails with InvalidArgument unless both bounds are finite, `min` <= `max`, and
// `dtype` is an integer or quantized type that Quantize accepts.
absl::StatusOr<Quantization> QuantizationFromRange(
    float min, float max, DType dtype, RangeMode mode = RangeMode::kMinFirst);

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CONVERT_QUANTIZE_H_
