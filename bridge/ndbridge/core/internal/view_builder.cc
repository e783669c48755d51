#include "ndbridge/core/internal/view_builder.h"

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"

namespace ndbridge::inline v1::internal {

void ViewBuilder::AddDenseAxes(absl::Span<const int64_t> shape) {
  FillDenseStrides(shape, Info(dtype_).itemsize(), Order::kC, strides_ + rank_);
  for (const int64_t length : shape) shape_[rank_++] = length;
}

// Also turns `offset_` into bytes.
absl::Status ViewBuilder::FitPacked(TensorView& view) {
  const auto refuse = [&](const char* why) {
    return CopyRequiredError(
        CopyReason::kPacking,
        absl::StrCat("a view of packed ", Summary(view), " would ", why,
                     "; make a padded copy first"));
  };
  if (!view.HasOrder(Order::kC)) return refuse("not be dense in C order");
  const int64_t bits = Info(view.dtype).bits;
  const auto ends_a_byte = [bits](int64_t count) {
    return count % 8 * bits % 8 == 0;
  };
  // Whoever writes packed data writes whole bytes.
  if (from_.packed && from_.dtype == view.dtype) {
    if (!ends_a_byte(offset_)) return refuse("start inside a byte");
    if (const int64_t end = offset_ + view.size();
        !ends_a_byte(end) && end != from_.size()) {
      view.writable = false;
    }
    offset_ = DenseBytes(view.dtype, /*packed=*/true, offset_);
  }
  FillDenseStrides(view.shape, 1, Order::kC, strides_);
  return absl::OkStatus();
}

std::shared_ptr<const Quantization> ViewBuilder::PickScales() const {
  const auto& all = TensorAccess::Get(parent_)->quantization;
  if (!all->axis.has_value()) return all;
  const size_t count = moved_.axis < 0 ? 1 : shape_[moved_.axis];
  if (moved_.axis == *all->axis && moved_.step == 1 &&
      count == all->scales.size()) {
    return all;
  }
  auto picked = std::make_shared<Quantization>();
  if (moved_.axis >= 0) picked->axis = moved_.axis;
  picked->scales.resize(count);
  if (!all->zero_points.empty()) picked->zero_points.resize(count);
  for (size_t i = 0; i < count; ++i) {
    const int64_t index = moved_.start + static_cast<int64_t>(i) * moved_.step;
    picked->scales[i] = all->scales[index];
    if (!all->zero_points.empty())
      picked->zero_points[i] = all->zero_points[index];
  }
  return picked;
}

absl::StatusOr<Tensor> ViewBuilder::Finish() {
  TensorView view = {.dtype = dtype_,
                     .writable = writable_,
                     .packed = packed_,
                     .device = from_.device,
                     .shape = {shape_, rank_},
                     .byte_strides = {strides_, rank_}};
  // An empty view may start past its parent's end, or at null.
  if (offset_ != 0 && view.size() == 0) offset_ = 0;
  if (packed_) [[unlikely]] {
    NDBRIDGE_RETURN_IF_ERROR(FitPacked(view));
  }
  // Some devices have handles, which are no pointers.
  view.data = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(from_.data) +
                                      static_cast<uintptr_t>(offset_));
  absl::StatusOr<Tensor> result = Alias(parent_, view);
  if (!result.ok()) return result;
  const TensorRep& parent = *TensorAccess::Get(parent_);
  TensorRep& rep = *TensorAccess::Get(*result);
  if (!view.device.host_readable())
    rep.handle_offset = parent.handle_offset + static_cast<uint64_t>(offset_);
  if (parent.ready != nullptr) rep.ready = parent.ready;
  if (parent.quantization != nullptr) rep.SetScale(PickScales());
  return result;
}

}  // namespace ndbridge::inline v1::internal
