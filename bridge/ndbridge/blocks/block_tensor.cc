#include "ndbridge/convert/block_tensor.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ndbridge/blocks/internal/codec.h"
#include "ndbridge/blocks/internal/parts.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/views.h"

namespace ndbridge::inline v1 {
namespace internal {
namespace {

// What belongs to the rows [start, stop) of a tensor that has `length`.
absl::StatusOr<Tensor> RowsOfPart(const Tensor& part, const PartSpec& spec,
                                  int64_t start, int64_t stop, int64_t length) {
  if (spec.rows == 0) return part;
  const auto items = [&](int64_t first, int64_t end) {
    const Index range = Index::Range(first, end);
    return spec.transposed ? Slice(part, {Index::Range(), range})
                           : Slice(part, {range});
  };
  if (start == stop) return items(0, 0);
  // The index along the part, and whether the row falls inside that item.
  const auto place = [&spec](int64_t row) {
    const int64_t rest = row % spec.rows * spec.items;
    return std::pair(row / spec.rows * spec.items + rest / spec.rows,
                     rest % spec.rows != 0);
  };
  const auto [first, starts_inside] = place(start);
  const auto [last, stops_inside] = place(stop);
  const int64_t end = last + (stops_inside ? 1 : 0);
  if (spec.describes ? starts_inside && end - first > 1
                     : starts_inside || (stops_inside && stop != length)) {
    return ValueError("the rows ", start, " to ", stop, " cut through a block");
  }
  return items(first, end);
}

absl::StatusOr<BlockTensor> RowsOfBlocks(const BlockRep& rep, int64_t start,
                                         int64_t stop) {
  std::vector<int64_t> shape(rep.shape.span().begin(), rep.shape.span().end());
  const int64_t length = shape[0];
  const auto clip = [length](int64_t row) {
    return std::clamp<int64_t>(row < 0 ? row + length : row, 0, length);
  };
  start = clip(start);
  stop = std::max(start, clip(stop));
  shape[0] = stop - start;
  std::vector<BlockPart> parts;
  for (const PartSpec& spec : rep.specs) {
    const Tensor* part = rep.Find(spec.name);
    if (part == nullptr) continue;
    absl::StatusOr<Tensor> rows = RowsOfPart(*part, spec, start, stop, length);
    if (!rows.ok()) {
      return WithContext(rows.status(),
                         std::string("part '") + spec.name + "'");
    }
    parts.push_back({spec.name, *std::move(rows)});
  }
  return MakeBlocks(rep.format->name, shape, parts, rep.block_shape,
                    RunDirectly);
}

}  // namespace
}  // namespace internal

absl::StatusOr<BlockTensor> BlockTensor::Make(std::string_view format,
                                              const Dims& shape,
                                              absl::Span<const BlockPart> parts,
                                              const Dims& block_shape) {
  return internal::CatchNoMemory([&]() -> absl::StatusOr<BlockTensor> {
    NDBRIDGE_ASSIGN_OR_RETURN(
        BlockTensor blocks,
        internal::MakeBlocks(format, shape, parts, block_shape,
                             internal::RunDirectly));
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckGroups(blocks));
    return blocks;
  });
}

std::string_view BlockTensor::format() const {
  return rep_ != nullptr ? rep_->format->name : "";
}

absl::Span<const int64_t> BlockTensor::shape() const {
  return rep_ != nullptr ? rep_->shape.span() : absl::Span<const int64_t>();
}

absl::Span<const int64_t> BlockTensor::block_shape() const {
  return rep_ != nullptr ? rep_->block_shape.span()
                         : absl::Span<const int64_t>();
}

absl::Span<const BlockPart> BlockTensor::parts() const {
  if (rep_ == nullptr) return {};
  return rep_->parts;
}

Tensor BlockTensor::part(std::string_view name) const {
  const Tensor* found = rep_ != nullptr ? rep_->Find(name) : nullptr;
  return found != nullptr ? *found : Tensor();
}

int64_t BlockTensor::nbytes() const {
  int64_t bytes = 0;
  for (const BlockPart& part : parts()) bytes += part.tensor.view().nbytes();
  return bytes;
}

absl::StatusOr<BlockTensor> BlockTensor::Rows(int64_t start,
                                              int64_t stop) const {
  if (rep_ == nullptr) return internal::NullBlocksError();
  return internal::CatchNoMemory(
      [&] { return internal::RowsOfBlocks(*rep_, start, stop); });
}

absl::StatusOr<BlockTensor> LayerBlocks(absl::Span<const BlockPart> tensors,
                                        std::string_view settings) {
  return internal::CatchNoMemory([&] {
    return internal::ReadLayer(tensors, settings, internal::RunDirectly);
  });
}

absl::StatusOr<Tensor> DequantizeBlocks(const BlockTensor& blocks,
                                        DType dtype) {
  return internal::CatchNoMemory([&] {
    return internal::DecodeBlocks(blocks, dtype, internal::RunDirectly);
  });
}

absl::Status DequantizeBlocksInto(const TensorView& destination,
                                  const BlockTensor& blocks) {
  return internal::CatchNoMemory([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckView(destination));
    return internal::DecodeBlocksInto(destination, blocks,
                                      internal::RunDirectly);
  });
}

absl::StatusOr<BlockTensor> QuantizeBlocks(const Tensor& tensor,
                                           std::string_view format,
                                           const BlockOptions& options) {
  return internal::CatchNoMemory([&] {
    return internal::EncodeBlocks(tensor, format, options,
                                  internal::RunDirectly);
  });
}

}  // namespace ndbridge::inline v1
