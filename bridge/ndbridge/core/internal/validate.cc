#include "ndbridge/core/internal/validate.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "ndbridge/core/internal/described_types.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/platform/internal/arithmetic.h"

namespace ndbridge::inline v1::internal {

absl::Status CheckFits(const Dims& dims, const char* what) {
  if (dims.unfit_axis() < 0) return absl::OkStatus();
  return ValueError("the ", what, " of axis ", dims.unfit_axis(),
                    " does not fit in int64");
}

absl::Status CheckPacking(const TensorView& view) {
  if (!view.packed) return absl::OkStatus();
  if (!Info(view.dtype).sub_byte()) {
    return ValueError("only types of fewer than 8 bits can be packed, not ",
                      Info(view.dtype).name);
  }
  if (!view.HasOrder(Order::kC)) {
    return ValueError("packed ", Summary(view),
                      " must be dense in C order, but its strides are ",
                      FormatDims(view.byte_strides));
  }
  return absl::OkStatus();
}

absl::Status UnknownDTypeError(int32_t number) {
  return TypeError("unknown dtype number ", number,
                   number == kDescribedDType
                       ? "; the dtype of a record or a time is not a constant, "
                         "so get it from DTypeOf<T>(), once ndbridge is loaded"
                       : "");
}

absl::Status CheckShape(DType dtype, absl::Span<const int64_t> shape) {
  if (!IsKnown(dtype)) return UnknownDTypeError(static_cast<int32_t>(dtype));
  if (shape.size() > kMaxRank) {
    return ValueError("the rank is above the limit of ", kMaxRank, " axes");
  }
  // As in NumPy, an empty axis does not excuse the others.
  int64_t bytes = Info(dtype).itemsize();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) {
      return ValueError("axis ", axis, " has the negative length ",
                        shape[axis]);
    }
    if (MulOverflows(bytes, std::max<int64_t>(shape[axis], 1), &bytes)) {
      return ValueError("the size of ", Info(dtype).name, " of shape ",
                        FormatDims(shape), " overflows int64 at axis ", axis);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckMemory(const TensorView& view) {
  if (view.byte_strides.size() != view.rank()) {
    return ValueError("shape ", FormatDims(view.shape), " came with ",
                      view.byte_strides.size(), " strides");
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckPacking(view));
  if (IsSurelyValid(view.data, view.shape, view.byte_strides) ||
      view.size() == 0)
    return absl::OkStatus();
  if (view.data == nullptr) {
    return ValueError("the data pointer is null for ", Summary(view));
  }
  int64_t span = Info(view.dtype).itemsize();
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    int64_t reach = 0;
    if (MulOverflows(view.shape[axis] - 1, view.byte_strides[axis], &reach) ||
        (reach < 0 ? SubOverflows(span, reach, &span)
                   : AddOverflows(span, reach, &span))) {
      return ValueError("the stride of axis ", axis, ", ",
                        view.byte_strides[axis], " bytes, overflows int64 in ",
                        Summary(view));
    }
  }
  // Some devices have handles, not addresses.
  if (const Extent extent = ExtentOf(view);
      view.device.host_readable() && extent.end <= extent.begin) {
    return ValueError(Summary(view), " with strides ",
                      FormatDims(view.byte_strides),
                      " runs off the address space");
  }
  return absl::OkStatus();
}

absl::Status CheckView(const TensorView& view) {
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(view.dtype, view.shape));
  return CheckMemory(view);
}

absl::Status CheckSpec(const TensorSpec& spec) {
  NDBRIDGE_RETURN_IF_ERROR(CheckFits(spec.shape, "length"));
  NDBRIDGE_RETURN_IF_ERROR(CheckFits(spec.byte_strides, "stride"));
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(spec.dtype, spec.shape.span()));
  int64_t dense_strides[kMaxRank];
  NDBRIDGE_RETURN_IF_ERROR(CheckMemory(ViewOf(spec, dense_strides)));
  if (spec.quantization == nullptr) return absl::OkStatus();
  return CheckQuantization(*spec.quantization, spec.dtype, spec.shape.span());
}

absl::Status ScaleLostError(DType dtype, absl::string_view who,
                            ErrorKind kind) {
  return CatchNoMemory([&] {
    return MakeError(
        kind, absl::StrCat("this ", Info(dtype).name,
                           " tensor has a scale, which ", who,
                           " would lose; dequantize it for its real values, or "
                           "take stored() for the stored ones"));
  });
}

bool CanHoldScale(DType dtype) {
  const DTypeInfo& info = Info(dtype);
  if (info.kind == DTypeKind::kFloat) {
    return info.bits <= 8 &&
           DetailsOf(dtype).format.specials < Specials::kUnsigned;
  }
  return (info.kind == DTypeKind::kSigned ||
          info.kind == DTypeKind::kUnsigned) &&
         (info.bits <= 16 || info.storage == DType::kInt32);
}

absl::Status CheckQuantization(const Quantization& quantization, DType dtype,
                               absl::Span<const int64_t> shape) {
  const DTypeInfo& info = Info(dtype);
  if (!CanHoldScale(dtype)) {
    return TypeError(info.name, " cannot hold quantized values; use an integer",
                     " type of up to 16 bits, int32, qint32, or a signed float",
                     " of up to 8 bits");
  }
  if (quantization.dtype.has_value()) {
    NDBRIDGE_RETURN_IF_ERROR(CheckShape(*quantization.dtype, {}));
    if (const DTypeInfo& own = Info(*quantization.dtype);
        own.storage != info.storage) {
      return ValueError("the scale was computed for a range of ", own.name,
                        ", so it does not fit the dtype ", info.name);
    }
  }
  int64_t count = 1;
  if (quantization.axis.has_value()) {
    const int axis = *quantization.axis;
    if (axis < 0 || std::cmp_greater_equal(axis, shape.size())) {
      return ValueError("quantization axis ", axis, " is not in shape ",
                        FormatDims(shape));
    }
    count = shape[axis];
  }
  if (std::cmp_not_equal(quantization.scales.size(), count)) {
    return ValueError("got ", quantization.scales.size(), " scales where ",
                      quantization.axis.has_value()
                          ? "the quantization axis needs "
                          : "no axis is given, which needs ",
                      count);
  }
  if (!quantization.zero_points.empty() &&
      quantization.zero_points.size() != quantization.scales.size()) {
    return ValueError("got ", quantization.zero_points.size(),
                      " zero points for ", count, " scales");
  }
  for (float scale : quantization.scales) {
    // By its bits, since a thread may be set to read subnormals as zero.
    if (!std::isfinite(scale) || std::bit_cast<int32_t>(scale) <= 0) {
      return ValueError("a scale must be a positive, finite float32, not ",
                        scale);
    }
  }
  const IntegerRange range = RangeOf(dtype);
  for (int32_t zero_point : quantization.zero_points) {
    if (info.kind == DTypeKind::kFloat && zero_point != 0) {
      return ValueError("the zero point of ", info.name, " must be 0, not ",
                        zero_point);
    }
    if (zero_point < range.min || std::cmp_greater(zero_point, range.max)) {
      return OverflowError("zero point ", zero_point, " does not fit in ",
                           info.name);
    }
  }
  return absl::OkStatus();
}

}  // namespace ndbridge::inline v1::internal
