// The one validator of layouts, whichever way they arrive. Once a view has
// passed CheckView, every sum and product of its lengths and strides fits in
// int64_t. Any thread.

#ifndef NDBRIDGE_CORE_INTERNAL_VALIDATE_H_
#define NDBRIDGE_CORE_INTERNAL_VALIDATE_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/tensor_spec.h"
#include "ndbridge/core/tensor_view.h"
#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1::internal {

absl::Status UnknownDTypeError(int32_t number);

// The dtype is known, and the lengths are neither negative nor too large.
absl::Status CheckShape(DType dtype, absl::Span<const int64_t> shape);

// The strides, the packing and the address make sense, for a valid shape.
absl::Status CheckMemory(const TensorView& view);

// Both.
absl::Status CheckView(const TensorView& view);

// The one shortcut, for an unpacked layout with one stride for each of at most
// kMaxRank axes, or none. Its dtype is in the table, or it has passed
// CheckShape. True means that it has data, and numbers so small that CheckView
// would accept it. False leaves the decision to CheckView.
NDBRIDGE_INLINE bool IsSurelyValid(const void* data,
                                   absl::Span<const int64_t> shape,
                                   absl::Span<const int64_t> strides) {
  if (data == nullptr) return false;
  int64_t large = 16;
  for (const int64_t length : shape) {
    if (length <= 0 || MulOverflows(large, length, &large)) [[unlikely]]
      return false;
  }
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    int64_t reach = 0;
    if (MulOverflows(strides[axis], shape[axis], &reach)) [[unlikely]]
      return false;
    large |= reach;
  }
  return ((large | reinterpret_cast<intptr_t>(data)) >> 56) == 0;
}

// The same for the layout of a spec.
inline bool IsSurelyValid(const TensorSpec& spec) {
  const absl::Span<const int64_t> shape = spec.shape.span();
  const absl::Span<const int64_t> strides = spec.byte_strides.span();
  return IsInTable(spec.dtype) && !spec.packed &&
         spec.quantization == nullptr && shape.size() <= kMaxRank &&
         (spec.shape.unfit_axis() & spec.byte_strides.unfit_axis()) < 0 &&
         (strides.empty() || strides.size() == shape.size()) &&
         IsSurelyValid(spec.data, shape, strides);
}

// CheckView for a spec, with its scale.
absl::Status CheckSpec(const TensorSpec& spec);

// Whether a known dtype can be that of quantized values.
bool CanHoldScale(DType dtype);

// The parameters suit a valid tensor of this dtype and shape.
absl::Status CheckQuantization(const Quantization& quantization, DType dtype,
                               absl::Span<const int64_t> shape);

// The one error for a tensor of `dtype` whose scale `who` would lose.
absl::Status ScaleLostError(DType dtype, absl::string_view who,
                            ErrorKind kind = ErrorKind::kType);

inline absl::Status CheckUnscaled(const TensorView& view, absl::string_view who,
                                  ErrorKind kind = ErrorKind::kType) {
  return view.scaled ? ScaleLostError(view.dtype, who, kind) : absl::OkStatus();
}

// Parts of the checks above, for a layout that has no memory yet.
absl::Status CheckFits(const Dims& dims, const char* what);
absl::Status CheckPacking(const TensorView& view);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_VALIDATE_H_
