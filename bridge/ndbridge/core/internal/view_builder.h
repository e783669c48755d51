// What all the functions of views.h share. Any thread.

#ifndef NDBRIDGE_CORE_INTERNAL_VIEW_BUILDER_H_
#define NDBRIDGE_CORE_INTERNAL_VIEW_BUILDER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/core/views.h"
#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1::internal {

// A view while its layout is being worked out. It starts with all that its
// parent has, except for axes.
class ViewBuilder {
 public:
  explicit ViewBuilder(const Tensor& parent)
      : parent_(parent),
        from_(parent.view()),
        dtype_(from_.dtype),
        writable_(from_.writable),
        packed_(from_.packed) {}

  const TensorView& from() const { return from_; }
  size_t rank() const { return rank_; }

  // The parent's axis that has a scale for each index, or -1.
  int scaled_axis() const {
    return parent_.quantization() != nullptr
               ? parent_.quantization()->axis.value_or(-1)
               : -1;
  }

  // There may be at most kMaxRank axes.
  void AddAxis(int64_t length, int64_t byte_stride) {
    shape_[rank_] = length;
    strides_[rank_++] = byte_stride;
  }
  void AddDenseAxes(absl::Span<const int64_t> shape);

  // Moves the start, in the unit of the parent's strides.
  void Advance(int64_t offset) { offset_ += offset; }

  void SetType(DType dtype, bool packed) {
    dtype_ = dtype;
    packed_ = packed;
  }
  void SetReadOnly() { writable_ = false; }

  // Says what becomes of scaled_axis(). It is the view's `axis`, whose indices
  // stand for the parent's from `start` on. Without an axis, the one scale at
  // `start` serves the whole view.
  void MoveScales(std::optional<size_t> axis, int64_t start = 0,
                  int64_t step = 1) {
    moved_ = {axis.has_value() ? static_cast<int>(*axis) : -1, start, step};
  }

  // `allocate` does what AllocateAlias does.
  template <class Allocate>
  NDBRIDGE_INLINE absl::StatusOr<Tensor> Finish(Allocate allocate) {
    // An empty view may start past its parent's end, or at null.
    if (offset_ != 0 && Layout().size() == 0) offset_ = 0;
    if (packed_) [[unlikely]] {
      if (absl::Status status = FitPacked(); !status.ok()) return status;
    }
    TensorRep* rep = allocate(rank_);
    if (rep == nullptr) [[unlikely]]
      return NoMemory();
    Tensor result = MakeAlias(rep, parent_, Layout());
    const TensorRep& parent = *TensorAccess::Get(parent_);
    if (!from_.device.host_readable()) {
      rep->handle_offset =
          parent.handle_offset + static_cast<uint64_t>(offset_);
    }
    if (parent.ready != nullptr) [[unlikely]]
      rep->ready = parent.ready;
    if (parent.quantization != nullptr) [[unlikely]]
      rep->SetScale(PickScales());
    return result;
  }

 private:
  struct MovedScales {
    int axis = -1;
    int64_t start = 0;
    int64_t step = 1;
  };

  TensorView Layout() const {
    // Some devices have handles, which are no pointers.
    return {.data = reinterpret_cast<void*>(
                reinterpret_cast<uintptr_t>(from_.data) +
                static_cast<uintptr_t>(offset_)),
            .dtype = dtype_,
            .writable = writable_,
            .packed = packed_,
            .device = from_.device,
            .shape = {shape_, rank_},
            .byte_strides = {strides_, rank_}};
  }

  absl::Status FitPacked();
  std::shared_ptr<const Quantization> PickScales() const;

  const Tensor& parent_;
  const TensorView& from_;
  DType dtype_;
  bool writable_;
  bool packed_;
  int64_t offset_ = 0;
  MovedScales moved_;
  size_t rank_ = 0;
  int64_t shape_[kMaxRank];
  int64_t strides_[kMaxRank];
};

// These lay out the views of Slice, Reshape, the two forms of Transpose, and
// BroadcastTo.
absl::Status DescribeSlice(absl::Span<const Index> indices, ViewBuilder& view);
absl::Status DescribeReshape(const Dims& given, ViewBuilder& view);
absl::Status DescribeReversal(ViewBuilder& view);
absl::Status DescribeTranspose(const Dims& axes, ViewBuilder& view);
absl::Status DescribeBroadcast(const Dims& given, ViewBuilder& view);

// The body of a function of views.h. `describe(builder)` returns a Status.
template <class Describe>
absl::StatusOr<Tensor> BuildView(const Tensor& parent, Describe describe) {
  return CatchNoMemory([&]() -> absl::StatusOr<Tensor> {
    if (!parent) return NullTensorError();
    ViewBuilder builder(parent);
    if (absl::Status status = describe(builder); !status.ok()) return status;
    return builder.Finish(AllocateAlias);
  });
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_VIEW_BUILDER_H_
