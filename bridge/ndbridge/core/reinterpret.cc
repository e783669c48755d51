// The functions of views.h that give the same bits another meaning.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/internal/view_builder.h"
#include "ndbridge/core/views.h"
#include "ndbridge/platform/internal/arithmetic.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

int64_t BitsOfElement(DType dtype, bool packed) {
  return packed ? Info(dtype).bits : 8 * Info(dtype).itemsize();
}

void AddAllAxes(ViewBuilder& view) {
  const TensorView& from = view.from();
  for (size_t axis = 0; axis < from.rank(); ++axis)
    view.AddAxis(from.shape[axis], from.byte_strides[axis]);
  if (view.scaled_axis() >= 0) view.MoveScales(view.scaled_axis());
}

// Whether the bits of `from` may be seen as those of `dtype` at all.
absl::Status CheckReinterpretable(const TensorView& from, DType dtype,
                                  bool packed) {
  NDBRIDGE_RETURN_IF_ERROR(CheckPacking({.dtype = dtype, .packed = packed}));
  const char* why = nullptr;
  if (Info(from.dtype).kind == DTypeKind::kOpaque ||
      Info(dtype).kind == DTypeKind::kOpaque) {
    why = "strings and resources are not numbers";
  } else if (from.scaled) {
    why = "its scale would be lost";
  }
  if (why == nullptr) return absl::OkStatus();
  return TypeError("cannot view ", Summary(from), " as ", Info(dtype).name,
                   ": ", why);
}

// For elements of another size than the parent's.
absl::Status RegroupLastAxis(DType dtype, bool packed, ViewBuilder& view) {
  const TensorView& from = view.from();
  const auto what = [&] {
    return absl::StrCat("cannot view ", Summary(from), " as ",
                        packed ? "packed " : "", Info(dtype).name, ": ");
  };
  if (from.rank() == 0)
    return ValueError(what(), "it has no axis to take up the change of size");
  const size_t last = from.rank() - 1;
  const bool dense =
      packed ? from.HasOrder(Order::kC)
             : from.shape[last] == 1 || from.size() == 0 ||
                   from.byte_strides[last] == Info(from.dtype).itemsize();
  if (!dense) {
    return CopyRequiredError(
        CopyReason::kOrder,
        absl::StrCat(what(), packed ? "it is not dense in C order"
                                    : "its last axis is not dense"));
  }
  const int64_t old_bits = BitsOfElement(from.dtype, from.packed);
  const int64_t new_bits = BitsOfElement(dtype, packed);
  const int64_t common = std::gcd(old_bits, new_bits);
  const int64_t group = new_bits / common;
  if (from.shape[last] % group != 0) {
    return ValueError(what(), "the length of its last axis must be a multiple",
                      " of ", group);
  }
  int64_t shape[kMaxRank];
  std::ranges::copy(from.shape, shape);
  if (MulOverflows(shape[last] / group, old_bits / common, &shape[last]))
    return ValueError(what(), "the length of its last axis overflows int64");
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(dtype, {shape, from.rank()}));
  if (packed || from.packed) {
    view.AddDenseAxes({shape, from.rank()});
    return absl::OkStatus();
  }
  for (size_t axis = 0; axis < last; ++axis)
    view.AddAxis(shape[axis], from.byte_strides[axis]);
  view.AddAxis(shape[last], Info(dtype).itemsize());
  return absl::OkStatus();
}

absl::Status DescribeBitCast(DType dtype, std::optional<bool> packing,
                             ViewBuilder& view) {
  const TensorView& from = view.from();
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(dtype, {}));
  const bool packed = packing.value_or(from.packed && Info(dtype).sub_byte());
  if (Info(dtype).storage != Info(from.dtype).storage || packed != from.packed)
    NDBRIDGE_RETURN_IF_ERROR(CheckReinterpretable(from, dtype, packed));
  if (Info(dtype).sub_byte() && Info(from.dtype).sub_byte() &&
      packed != from.packed) {
    return CopyRequiredError(
        CopyReason::kPacking,
        absl::StrCat("only a copy can ", packed ? "pack " : "unpack ",
                     Summary(from)));
  }
  view.SetType(dtype, packed);
  if (BitsOfElement(dtype, packed) != BitsOfElement(from.dtype, from.packed))
    return RegroupLastAxis(dtype, packed, view);
  AddAllAxes(view);
  return absl::OkStatus();
}

absl::Status DescribeField(std::string_view name, ViewBuilder& view) {
  const TensorView& from = view.from();
  const RecordField* field = FindField(from.dtype, name);
  if (field == nullptr) {
    return ValueError(Summary(from), " has no field '", std::string(name), "'");
  }
  if (from.rank() + field->shape.size() > kMaxRank) {
    return ValueError("the rank of field '", std::string(name),
                      "' is above the limit of ", kMaxRank, " axes");
  }
  AddAllAxes(view);
  view.SetType(field->dtype, /*packed=*/false);
  view.Advance(field->offset);
  view.AddDenseAxes(field->shape);
  return absl::OkStatus();
}

absl::Status DescribePiece(int64_t offset, DType dtype, const Dims& shape,
                           bool packed, ViewBuilder& view) {
  const TensorView& from = view.from();
  if ((from.dtype != DType::kUInt8 && from.dtype != DType::kInt8) ||
      from.rank() != 1) {
    return TypeError("a piece is cut from one row of uint8 or int8, not from ",
                     Summary(from));
  }
  if (!from.HasOrder(Order::kC)) {
    return CopyRequiredError(
        CopyReason::kOrder,
        absl::StrCat("cannot cut a piece from bytes with a stride of ",
                     from.byte_strides[0]));
  }
  int64_t strides[kMaxRank];
  NDBRIDGE_ASSIGN_OR_RETURN(
      const TensorView piece,
      DenseView(dtype, shape, Order::kC, packed, strides));
  NDBRIDGE_RETURN_IF_ERROR(CheckReinterpretable(from, dtype, packed));
  if (offset < 0 || piece.nbytes() > from.shape[0] - offset) {
    return ValueError(Summary(piece), " takes ", piece.nbytes(),
                      " bytes, which from offset ", offset,
                      " do not lie within ", from.shape[0], " bytes");
  }
  view.SetType(dtype, packed);
  view.Advance(offset);
  view.AddDenseAxes(piece.shape);
  return absl::OkStatus();
}

}  // namespace
}  // namespace internal

absl::StatusOr<Tensor> BitCast(const Tensor& tensor, DType dtype,
                               std::optional<bool> packed) {
  return internal::BuildView(tensor, [&](internal::ViewBuilder& view) {
    return internal::DescribeBitCast(dtype, packed, view);
  });
}

absl::StatusOr<Tensor> Piece(const Tensor& bytes, int64_t offset, DType dtype,
                             const Dims& shape, bool packed) {
  return internal::BuildView(bytes, [&](internal::ViewBuilder& view) {
    return internal::DescribePiece(offset, dtype, shape, packed, view);
  });
}

absl::StatusOr<Tensor> SelectField(const Tensor& tensor,
                                   std::string_view name) {
  return internal::BuildView(tensor, [&](internal::ViewBuilder& view) {
    return internal::DescribeField(name, view);
  });
}

absl::StatusOr<Tensor> WithQuantization(const Tensor& tensor,
                                        std::optional<Quantization> scale) {
  std::shared_ptr<const Quantization> shared;
  absl::StatusOr<Tensor> result =
      internal::BuildView(tensor, [&](internal::ViewBuilder& view) {
        internal::AddAllAxes(view);
        if (!scale.has_value()) return absl::OkStatus();
        absl::Status fits = internal::CheckQuantization(
            *scale, view.from().dtype, view.from().shape);
        scale->dtype.reset();
        shared = std::make_shared<Quantization>(*std::move(scale));
        return fits;
      });
  if (result.ok())
    internal::TensorAccess::Get(*result)->SetScale(std::move(shared));
  return result;
}

}  // namespace ndbridge::inline v1
