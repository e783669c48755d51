#include "ndbridge/convert/internal/slab.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "ndbridge/platform/internal/arithmetic.h"

namespace ndbridge::inline v1::internal {
namespace {

// A stride up to this is crossed whole, however little of it is used.
constexpr int64_t kShortStride = 64;

void Advance(TensorView& view, int64_t bytes) {
  view.data = static_cast<char*>(view.data) + bytes;
}

TensorView With(TensorView view, size_t rank, const int64_t* shape,
                const int64_t* strides) {
  view.shape = {shape, rank};
  view.byte_strides = {strides, rank};
  return view;
}

}  // namespace

Slab::Slab(const TensorView& gpu, const TensorView& other)
    : gpu_(With(gpu, 0, nullptr, nullptr)),
      other_(With(other, 0, nullptr, nullptr)) {
  size_t axes[kMaxRank];
  for (size_t axis = 0; axis < gpu.rank(); ++axis) {
    if (gpu.shape[axis] > 1) axes[rank_++] = axis;
  }
  std::sort(axes, axes + rank_, [&](size_t a, size_t b) {
    return std::abs(gpu.byte_strides[a]) > std::abs(gpu.byte_strides[b]);
  });
  for (size_t i = 0; i < rank_; ++i) {
    shape_[i] = gpu.shape[axes[i]];
    gpu_strides_[i] = gpu.byte_strides[axes[i]];
    other_strides_[i] = other.byte_strides[axes[i]];
    if (gpu_strides_[i] < 0) {
      Advance(gpu_, (shape_[i] - 1) * gpu_strides_[i]);
      Advance(other_, (shape_[i] - 1) * other_strides_[i]);
      gpu_strides_[i] = -gpu_strides_[i];
      other_strides_[i] = -other_strides_[i];
    }
  }
}

Slab::Runs Slab::runs() const {
  Runs runs = {rank_, Info(gpu_.dtype).itemsize(), 0};
  for (int64_t used = runs.width; runs.first_axis > 0; --runs.first_axis) {
    const int64_t length = shape_[runs.first_axis - 1];
    const int64_t stride = gpu_strides_[runs.first_axis - 1];
    const int64_t width = runs.width + (length - 1) * stride;
    if (stride != 0) used *= length;
    if (stride > std::max(runs.width, kShortStride) && width / 4 > used) break;
    runs.width = width;
  }
  runs.bytes = runs.width;
  for (size_t axis = 0; axis < runs.first_axis; ++axis) {
    if (MulOverflows(runs.bytes, shape_[axis], &runs.bytes)) {
      return {runs.first_axis, runs.width, INT64_MAX};
    }
  }
  return runs;
}

TensorView Slab::gpu() const { return With(gpu_, rank_, shape_, gpu_strides_); }

TensorView Slab::other() const {
  return With(other_, rank_, shape_, other_strides_);
}

TensorView Slab::Staged(char* buffer, const int64_t* strides) const {
  TensorView view = With(gpu_, rank_, shape_, strides);
  view.data = buffer;
  view.device = {};
  return view;
}

absl::Status Slab::ForEachPiece(int64_t limit,
                                absl::FunctionRef<absl::Status()> visit) {
  if (runs().bytes <= limit) return visit();
  size_t axis = 0;
  while (shape_[axis] == 1) ++axis;
  const int64_t length = shape_[axis];
  const int64_t half = length / 2;
  shape_[axis] = half;
  absl::Status status = ForEachPiece(limit, visit);
  Advance(gpu_, half * gpu_strides_[axis]);
  Advance(other_, half * other_strides_[axis]);
  shape_[axis] = length - half;
  if (status.ok()) status = ForEachPiece(limit, visit);
  Advance(gpu_, -half * gpu_strides_[axis]);
  Advance(other_, -half * other_strides_[axis]);
  shape_[axis] = length;
  return status;
}

}  // namespace ndbridge::inline v1::internal
