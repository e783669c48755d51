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
absl::Status ViewBuilder::FitPacked() {
  const TensorView view = Layout();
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
      writable_ = false;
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

}  // namespace ndbridge::inline v1::internal
