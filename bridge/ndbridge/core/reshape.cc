// The functions of views.h that arrange all the elements anew.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/internal/view_builder.h"
#include "ndbridge/core/views.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

using Lengths = absl::Span<const int64_t>;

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

void AddParentsAxis(size_t axis, ViewBuilder& view) {
  if (std::cmp_equal(axis, view.scaled_axis())) view.MoveScales(view.rank());
  view.AddAxis(view.from().shape[axis], view.from().byte_strides[axis]);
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

}  // namespace
}  // namespace internal

absl::StatusOr<Tensor> Reshape(const Tensor& tensor, const Dims& shape) {
  return internal::BuildView(tensor, [&](internal::ViewBuilder& view) {
    return internal::DescribeReshape(shape, view);
  });
}

absl::StatusOr<Tensor> Transpose(const Tensor& tensor) {
  return internal::BuildView(tensor, [](internal::ViewBuilder& view) {
    for (size_t axis = view.from().rank(); axis-- > 0;)
      internal::AddParentsAxis(axis, view);
    return absl::OkStatus();
  });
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
