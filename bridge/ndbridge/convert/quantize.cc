#include "ndbridge/convert/quantize.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/convert/internal/copy.h"
#include "ndbridge/convert/internal/engine.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/overlap.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/platform/internal/float_mode.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

// `conversion` has yet to get its scales. Without a `destination`, the result
// is a new tensor of `dtype`.
absl::StatusOr<Tensor> Rescale(const Tensor& tensor, DType dtype,
                               const Quantization& quantization,
                               Conversion conversion, Waiter waiter,
                               const Tensor& destination = {}) {
  const TensorView& view = tensor.view();
  if (!view.device.host_readable()) {
    return BufferError("the host cannot read memory on ",
                       DeviceName(view.device));
  }
  NDBRIDGE_RETURN_IF_ERROR(AwaitReady(tensor, waiter));
  Tensor result = destination;
  if (!result) {
    NDBRIDGE_ASSIGN_OR_RETURN(result, Tensor::Allocate(dtype, view.shape));
    TensorAccess::Get(result)->copy_reason = CopyReason::kDType;
  }
  const std::vector<int32_t> zeros(
      quantization.zero_points.empty() ? quantization.scales.size() : 0);
  conversion.scales = quantization.scales.data();
  conversion.zero_points =
      zeros.empty() ? quantization.zero_points.data() : zeros.data();
  conversion.axis = quantization.axis.value_or(-1);
  const absl::Status copied = RunCopy(result.view(), view, conversion, waiter);
  // Every other value is clamped.
  if (absl::IsOutOfRange(copied)) {
    return ValueError("cannot quantize ", Summary(view),
                      ": it holds a NaN, which ", Info(dtype).name,
                      " cannot represent");
  }
  NDBRIDGE_RETURN_IF_ERROR(copied);
  CountCopy(result.view().nbytes());
  return result;
}

absl::StatusOr<Quantization> FromRange(float min, float max, DType dtype,
                                       RangeMode mode) {
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(dtype, {}));
  NDBRIDGE_RETURN_IF_ERROR(CheckQuantization({{1.0F}}, dtype, {}));
  if (Info(dtype).kind == DTypeKind::kFloat)
    return TypeError("a range describes integers, not ", Info(dtype).name);
  if (!std::isfinite(min) || !std::isfinite(max) || min > max) {
    return ValueError("[", min, ", ", max, "] is not a finite range");
  }
  const float least_span =
      std::max({1.0F, std::abs(min), std::abs(max)}) * 0.01F;
  const double low = std::min(min, 0.0F);
  const double high =
      std::max({0.0F, max, static_cast<float>(low) + least_span});
  const IntegerRange range = RangeOf(dtype);
  const auto top = static_cast<double>(range.max);
  const auto bottom = static_cast<double>(
      range.min + (mode == RangeMode::kScaledNarrow ? 1 : 0));
  double scale = (high - low) / (top - bottom);
  double zero_point = bottom - std::round(low / scale);
  if (mode != RangeMode::kMinFirst) {
    scale = std::max(bottom < 0 ? low / bottom : 0, high / top);
    zero_point = 0;
  }
  Quantization result = {{static_cast<float>(scale)},
                         {static_cast<int32_t>(zero_point)},
                         std::nullopt,
                         dtype};
  NDBRIDGE_RETURN_IF_ERROR(CheckQuantization(result, dtype, {}));
  return result;
}

}  // namespace

absl::StatusOr<Tensor> QuantizeWith(const Tensor& tensor, DType dtype,
                                    Quantization quantization,
                                    bool byte_swapped, Waiter waiter) {
  if (!tensor) return NullTensorError();
  const TensorView& view = tensor.view();
  if (Info(view.dtype).kind != DTypeKind::kFloat) {
    return TypeError("only floats can be quantized, not ", Summary(view));
  }
  if (view.scaled) {
    return TypeError(Summary(view),
                     " has a scale already, so dequantize it first");
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(dtype, view.shape));
  NDBRIDGE_RETURN_IF_ERROR(CheckQuantization(quantization, dtype, view.shape));
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor result,
                            Rescale(tensor, dtype, quantization,
                                    {.swap_source = byte_swapped}, waiter));
  quantization.dtype.reset();  // A cast may keep the scale.
  TensorAccess::Get(result)->SetScale(
      std::make_shared<Quantization>(std::move(quantization)));
  return result;
}

absl::Status CheckDestination(const TensorView& destination,
                              absl::Span<const int64_t> shape) {
  const auto refuse = [&](const auto&... why) {
    return ValueError("the destination, ", Summary(destination), ", ", why...);
  };
  if (destination.shape != shape)
    return refuse("must have the shape ", FormatDims(shape));
  if (!destination.device.host_readable())
    return refuse("is on ", DeviceName(destination.device));
  if (!destination.writable) return refuse("is read-only");
  return OverlapsItself(destination) ? refuse("overlaps itself")
                                     : absl::OkStatus();
}

absl::StatusOr<Tensor> DequantizeWith(const Tensor& tensor, DType dtype,
                                      Waiter waiter,
                                      const Tensor& destination) {
  if (!tensor) return NullTensorError();
  if (tensor.quantization() == nullptr) {
    return ValueError(Summary(tensor.view()),
                      " carries no scale to dequantize with");
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(dtype, tensor.view().shape));
  if (Info(dtype).kind != DTypeKind::kFloat) {
    return TypeError("dequantized values are floats, not ", Info(dtype).name);
  }
  if (destination) {
    NDBRIDGE_RETURN_IF_ERROR(
        CheckDestination(destination.view(), tensor.view().shape));
    if (Overlap(destination.view(), tensor.view()))
      return ValueError("the destination overlaps the tensor");
  }
  return Rescale(tensor, dtype, *tensor.quantization(), {.dequantize = true},
                 waiter, destination);
}

}  // namespace internal

absl::StatusOr<Tensor> Quantize(const Tensor& tensor, DType dtype,
                                const Quantization& quantization) {
  return internal::CatchNoMemory([&] {
    return internal::QuantizeWith(tensor, dtype, quantization, false,
                                  internal::RunDirectly);
  });
}

absl::StatusOr<Tensor> Dequantize(const Tensor& tensor, DType dtype) {
  return internal::CatchNoMemory([&] {
    return internal::DequantizeWith(tensor, dtype, internal::RunDirectly);
  });
}

absl::StatusOr<Quantization> QuantizationFromRange(float min, float max,
                                                   DType dtype,
                                                   RangeMode mode) {
  return internal::CatchNoMemory([&] {
    return internal::InDefaultFloatMode(
        [&] { return internal::FromRange(min, max, dtype, mode); });
  });
}

}  // namespace ndbridge::inline v1
