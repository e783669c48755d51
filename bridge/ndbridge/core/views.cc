// The functions of views.h that pick and arrange elements.

#include "ndbridge/core/views.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/internal/view_builder.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

using Lengths = absl::Span<const int64_t>;

// The indices that a range picks from an axis.
struct Picked {
  int64_t start;
  int64_t count;
  int64_t step;
};

Picked Pick(const Index& range, int64_t length) {
  const int64_t step = range.step == Index::kOpen ? 1 : range.step;
  // Backwards, the position before the first stands for "to the end".
  const int64_t low = step < 0 ? -1 : 0;
  const int64_t high = length + low;
  const auto place = [&](int64_t end, int64_t otherwise) {
    if (end == Index::kOpen) return otherwise;
    return std::clamp(end < 0 ? end + length : end, low, high);
  };
  const int64_t start = place(range.start, step < 0 ? high : low);
  const int64_t stop = place(range.stop, step < 0 ? low : high);
  const int64_t distance = step < 0 ? start - stop : stop - start;
  if (distance <= 0) return {0, 0, 1};
  const int64_t count =
      step == 1 ? distance : (distance - 1) / (step < 0 ? -step : step) + 1;
  // A step that is never taken could overflow the stride.
  return {start, count, count == 1 ? 1 : step};
}

// How many axes an ellipsis, or the end of the index, stands for.
absl::StatusOr<size_t> CountSkippedAxes(const TensorView& from,
                                        absl::Span<const Index> indices) {
  size_t counts[4] = {};
  for (const Index& index : indices) {
    const auto kind = static_cast<uint64_t>(index.kind);
    if (kind >= std::size(counts))
      return ValueError("unknown kind of index ", static_cast<int64_t>(kind));
    ++counts[kind];
  }
  const auto [ranges, positions, new_axes, ellipses] = counts;
  if (ellipses > 1) return IndexError("an index can have only one ellipsis");
  if (ranges + positions > from.rank()) {
    return IndexError("too many indices: got ", ranges + positions, " for ",
                      Summary(from));
  }
  if (from.rank() - positions + new_axes > kMaxRank) {
    return IndexError("the result would be above the limit of ", kMaxRank,
                      " axes");
  }
  return from.rank() - ranges - positions;
}

// `given` in `room`, with its -1 worked out, if it has the size of `from`.
absl::StatusOr<Lengths> CompleteShape(const TensorView& from, const Dims& given,
                                      int64_t (&room)[kMaxRank + 1]) {
  NDBRIDGE_RETURN_IF_ERROR(CheckFits(given, "length"));
  const Lengths shape(room, given.span().size());
  int64_t* const end = std::ranges::copy(given.span(), room).out;
  int64_t* const unknown = std::find(room, end, -1);
  if (unknown != end) {
    if (std::count(unknown, end, -1) > 1)
      return ValueError("only one length of a shape can be -1");
    *unknown = 1;
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(from.dtype, shape));
  const int64_t known = TensorView{.shape = shape}.size();
  if (unknown == end ? known != from.size()
                     : known == 0 || from.size() % known != 0) {
    return ValueError("cannot reshape ", Summary(from), " into shape ",
                      FormatDims(given.span()));
  }
  if (unknown != end) *unknown = from.size() / known;
  return shape;
}

// Walks both shapes from their last axes. Old axes are joined until a new one
// fits in them a whole number of times. Returns false if they have a gap there.
bool FindStrides(const TensorView& from, Lengths shape, int64_t* strides) {
  size_t old_axis = from.rank();
  // What is left of the joined axes.
  int64_t count = 1;
  auto stride = static_cast<uint64_t>(Info(from.dtype).itemsize());
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (count % shape[axis] != 0) {
      const int64_t length = from.shape[--old_axis];
      const auto old_stride =
          static_cast<uint64_t>(from.byte_strides[old_axis]);
      if (length == 1) continue;
      if (count == 1) stride = old_stride;
      if (old_stride != stride * count) return false;
      count *= length;
    }
    strides[axis] = static_cast<int64_t>(stride);
    stride *= shape[axis];
    count /= shape[axis];
  }
  return true;
}

// The scales go to the axis that numbers the elements as theirs did.
absl::Status FollowScales(Lengths shape, ViewBuilder& view) {
  if (view.scaled_axis() < 0) return absl::OkStatus();
  const Lengths old = view.from().shape;
  const size_t scaled = view.scaled_axis();
  const auto before = [](Lengths lengths, size_t axis) {
    return TensorView{.shape = lengths.first(axis)}.size();
  };
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == old[scaled] &&
        before(shape, axis) == before(old, scaled)) {
      view.MoveScales(axis);
      return absl::OkStatus();
    }
  }
  if (old[scaled] == 1) return absl::OkStatus();
  return ValueError("cannot reshape ", Summary(view.from()), " into shape ",
                    FormatDims(shape), ": axis ", scaled,
                    " has a scale for each index, so it cannot be split or "
                    "joined; dequantize it first");
}

void AddParentsAxis(size_t axis, ViewBuilder& view) {
  if (std::cmp_equal(axis, view.scaled_axis())) view.MoveScales(view.rank());
  view.AddAxis(view.from().shape[axis], view.from().byte_strides[axis]);
}

}  // namespace

absl::Status DescribeSlice(absl::Span<const Index> indices, ViewBuilder& view) {
  const TensorView& from = view.from();
  NDBRIDGE_ASSIGN_OR_RETURN(const size_t skipped,
                            CountSkippedAxes(from, indices));
  // The strides of an empty tensor are not validated, and mean nothing.
  const int64_t has_elements = from.size() != 0 ? 1 : 0;
  const int scaled = view.scaled_axis();
  size_t axis = 0;
  const auto take = [&](const Picked& picked, bool stays) {
    if (std::cmp_equal(axis, scaled)) {
      view.MoveScales(stays ? std::optional(view.rank()) : std::nullopt,
                      picked.start, picked.step);
    }
    const int64_t stride = from.byte_strides[axis++] * has_elements;
    view.Advance(picked.start * stride);
    if (stays) view.AddAxis(picked.count, picked.step * stride);
  };
  const auto keep_until = [&](size_t end) {
    while (axis < end) take({0, from.shape[axis], 1}, true);
  };
  for (const Index& index : indices) {
    if (index.kind == Index::Kind::kRange) {
      if (index.step == 0) return ValueError("a slice's step cannot be zero");
      take(Pick(index, from.shape[axis]), true);
    } else if (index.kind == Index::Kind::kAt) {
      const int64_t length = from.shape[axis];
      if (index.start < -length || index.start >= length) {
        return IndexError("index ", index.start, " is out of bounds for axis ",
                          axis, ", which has length ", length);
      }
      take({index.start < 0 ? index.start + length : index.start, 1, 1}, false);
    } else if (index.kind == Index::Kind::kNewAxis) {
      view.AddAxis(1, 0);
    } else {
      keep_until(axis + skipped);
    }
  }
  keep_until(from.rank());
  return absl::OkStatus();
}

absl::Status DescribeReshape(const Dims& given, ViewBuilder& view) {
  const TensorView& from = view.from();
  int64_t room[kMaxRank + 1];
  NDBRIDGE_ASSIGN_OR_RETURN(const Lengths shape,
                            CompleteShape(from, given, room));
  NDBRIDGE_RETURN_IF_ERROR(FollowScales(shape, view));
  if (from.HasOrder(Order::kC)) {
    view.AddDenseAxes(shape);
    return absl::OkStatus();
  }
  int64_t strides[kMaxRank];
  if (!FindStrides(from, shape, strides)) {
    return CopyRequiredError(
        CopyReason::kOrder,
        absl::StrCat(Summary(from), " with strides ",
                     FormatDims(from.byte_strides), " has no view of shape ",
                     FormatDims(shape), "; make a copy in C order first"));
  }
  for (size_t axis = 0; axis < shape.size(); ++axis)
    view.AddAxis(shape[axis], strides[axis]);
  return absl::OkStatus();
}

absl::Status DescribeReversal(ViewBuilder& view) {
  for (size_t axis = view.from().rank(); axis-- > 0;)
    AddParentsAxis(axis, view);
  return absl::OkStatus();
}

absl::Status DescribeTranspose(const Dims& axes, ViewBuilder& view) {
  NDBRIDGE_RETURN_IF_ERROR(CheckFits(axes, "number"));
  const auto rank = static_cast<int64_t>(view.from().rank());
  const auto refuse = [&] {
    return ValueError("the axes ", FormatDims(axes.span()),
                      " do not name each axis of ", Summary(view.from()),
                      " once");
  };
  if (std::ssize(axes.span()) != rank) return refuse();
  static_assert(kMaxRank <= 64);
  uint64_t seen = 0;
  for (int64_t axis : axes.span()) {
    if (axis < 0) axis += rank;
    if (axis < 0 || axis >= rank || (seen >> axis & 1) != 0) return refuse();
    seen |= uint64_t{1} << axis;
    AddParentsAxis(axis, view);
  }
  return absl::OkStatus();
}

absl::Status DescribeBroadcast(const Dims& given, ViewBuilder& view) {
  const TensorView& from = view.from();
  const Lengths shape = given.span();
  NDBRIDGE_RETURN_IF_ERROR(CheckFits(given, "length"));
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(from.dtype, shape));
  const auto refuse = [&] {
    return ValueError("cannot broadcast ", Summary(from), " to shape ",
                      FormatDims(shape));
  };
  if (shape.size() < from.rank()) return refuse();
  const size_t added = shape.size() - from.rank();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis >= added && from.shape[axis - added] == shape[axis]) {
      AddParentsAxis(axis - added, view);
    } else if (axis < added || from.shape[axis - added] == 1) {
      view.AddAxis(shape[axis], 0);
    } else {
      return refuse();
    }
  }
  view.SetReadOnly();
  return absl::OkStatus();
}

}  // namespace internal

absl::StatusOr<Tensor> Slice(const Tensor& tensor,
                             absl::Span<const Index> indices) {
  return internal::BuildView(tensor, [&](internal::ViewBuilder& view) {
    return internal::DescribeSlice(indices, view);
  });
}

absl::StatusOr<Tensor> Reshape(const Tensor& tensor, const Dims& shape) {
  return internal::BuildView(tensor, [&](internal::ViewBuilder& view) {
    return internal::DescribeReshape(shape, view);
  });
}

absl::StatusOr<Tensor> Transpose(const Tensor& tensor) {
  return internal::BuildView(tensor, internal::DescribeReversal);
}

absl::StatusOr<Tensor> Transpose(const Tensor& tensor, const Dims& axes) {
  return internal::BuildView(tensor, [&](internal::ViewBuilder& view) {
    return internal::DescribeTranspose(axes, view);
  });
}

absl::StatusOr<Tensor> BroadcastTo(const Tensor& tensor, const Dims& shape) {
  return internal::BuildView(tensor, [&](internal::ViewBuilder& view) {
    return internal::DescribeBroadcast(shape, view);
  });
}

}  // namespace ndbridge::inline v1
