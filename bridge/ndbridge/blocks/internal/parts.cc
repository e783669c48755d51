#include "ndbridge/blocks/internal/parts.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/convert/internal/promotion.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/views.h"

namespace ndbridge::inline v1::internal {
namespace {

absl::StatusOr<Tensor> InCOrder(const Tensor& tensor, Waiter waiter) {
  return ConformSource(tensor, {.order = Order::kC}, {}, waiter);
}

// Bytes may be flat, or have any axes in place of the part's last.
absl::StatusOr<Tensor> FitBytes(const Tensor& given, const PartSpec& spec,
                                DType dtype, Waiter waiter) {
  const TensorView& view = given.view();
  const absl::Span<const int64_t> shape = spec.shape;
  const int64_t count = TensorView{.shape = shape}.size();
  const bool packed = Info(dtype).sub_byte() && view.size() != count;
  const int64_t bytes = DenseBytes(dtype, packed, count);
  const auto leading = shape.first(shape.size() - 1);
  if (view.size() != bytes ||
      (view.rank() > 1 && view.shape.subspan(0, leading.size()) != leading)) {
    return ValueError("it has ", view.size(), " bytes in the shape ",
                      FormatDims(view.shape), ", but needs ", bytes, " for ",
                      Info(dtype).name, " of shape ", FormatDims(shape));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor dense, InCOrder(given, waiter));
  if (view.dtype == dtype && view.shape == shape) return dense;
  NDBRIDGE_ASSIGN_OR_RETURN(dense, Reshape(dense, {bytes}));
  return Piece(dense, 0, dtype, shape, packed);
}

absl::StatusOr<Tensor> FitUnnamed(const Tensor& given, const PartSpec& spec,
                                  Waiter waiter) {
  const TensorView& view = given.view();
  if (given.quantization() != nullptr) {
    return ValueError(
        "it has a scale of its own, which would be lost; dequantize it, or "
        "pass its stored() values");
  }
  if (spec.from_bytes.has_value() &&
      (view.dtype == DType::kUInt8 || view.dtype == DType::kInt8)) {
    return FitBytes(given, spec, *spec.from_bytes, waiter);
  }
  if (!spec.dtypes.contains(view.dtype)) {
    return TypeError("it is of ", Info(view.dtype).name, ", but must be ",
                     DescribeDTypes(spec.dtypes));
  }
  if (view.shape == spec.shape) return InCOrder(given, waiter);
  if (view.size() != TensorView{.shape = spec.shape}.size() ||
      (view.rank() > 1 && view.size() > 1)) {
    return ValueError("it has shape ", FormatDims(view.shape), ", but needs ",
                      FormatDims(spec.shape));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor dense, InCOrder(given, waiter));
  return Reshape(dense, spec.shape);
}

absl::Status CheckNames(const BlockRep& rep,
                        absl::Span<const BlockPart> parts) {
  for (const BlockPart& part : parts) {
    if (std::ranges::count(rep.specs, part.name, &PartSpec::name) == 0) {
      return TypeError(
          "it has no part '", std::string(part.name.substr(0, 64)),
          "', but only ",
          absl::StrJoin(rep.specs, ", ",
                        [](std::string* text, const PartSpec& spec) {
                          *text += spec.name;
                        }));
    }
    if (std::ranges::find(parts, part.name, &BlockPart::name) != &part)
      return TypeError("part '", std::string(part.name), "' is given twice");
  }
  return absl::OkStatus();
}

absl::Status AddParts(BlockRep& rep, absl::Span<const BlockPart> parts,
                      Waiter waiter) {
  NDBRIDGE_RETURN_IF_ERROR(CheckNames(rep, parts));
  for (const PartSpec& spec : rep.specs) {
    const auto* given =
        std::ranges::find(parts, std::string_view(spec.name), &BlockPart::name);
    if (given == parts.end() || !given->tensor) {
      if (spec.optional) continue;
      return TypeError("part '", spec.name, "' is missing");
    }
    NDBRIDGE_ASSIGN_OR_RETURN(Tensor fit, FitPart(given->tensor, spec, waiter));
    rep.parts.push_back({spec.name, std::move(fit)});
  }
  return absl::OkStatus();
}

}  // namespace

const Tensor* BlockRep::Find(std::string_view name) const {
  const auto found = std::ranges::find(parts, name, &BlockPart::name);
  return found != parts.end() ? &found->tensor : nullptr;
}

absl::StatusOr<Tensor> FitPart(const Tensor& given, const PartSpec& spec,
                               Waiter waiter) {
  absl::StatusOr<Tensor> fit = FitUnnamed(given, spec, waiter);
  if (fit.ok()) return fit;
  return WithContext(fit.status(), absl::StrCat("part '", spec.name, "'"));
}

absl::StatusOr<BlockTensor> MakeBlocks(std::string_view format,
                                       const Dims& shape,
                                       absl::Span<const BlockPart> parts,
                                       const Dims& block_shape, Waiter waiter) {
  NDBRIDGE_ASSIGN_OR_RETURN(BlockRep rep,
                            DescribeBlocks(format, shape, block_shape, parts));
  if (const absl::Status status = AddParts(rep, parts, waiter); !status.ok()) {
    return WithContext(status, absl::StrCat(rep.format->name, " of shape ",
                                            FormatDims(shape.span())));
  }
  return BlockAccess::Adopt(std::move(rep));
}

absl::Status CheckGroups(const BlockTensor& blocks) {
  const Tensor g_idx = blocks.part("g_idx");
  if (!g_idx || !g_idx.view().device.host_readable() ||
      TensorAccess::Get(g_idx)->ready != nullptr) {
    return absl::OkStatus();
  }
  const BlockRep& rep = *BlockAccess::Get(blocks);
  NDBRIDGE_ASSIGN_OR_RETURN(const std::vector<int32_t> all, ReadGroups(rep));
  const int64_t rows = std::ssize(all);
  const int64_t size = rep.stated_group_size;
  if (size == 0) return absl::OkStatus();
  std::vector<int64_t> counts(BlockCount(rows, size));
  for (const int32_t group : all) {
    if (const int64_t most = std::min(size, rows - group * size);
        ++counts[group] > most) {
      return ValueError("part 'g_idx' puts more rows in group ", group,
                        " than the ", most, " that block_shape gives it");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int32_t>> ReadGroups(const BlockRep& rep) {
  const TensorView& g_idx = rep.Find("g_idx")->view();
  const size_t axis = rep.format->family == BlockFamily::kGroupedUint ? 1 : 0;
  const int64_t groups =
      std::min<int64_t>(rep.Find("scales")->view().shape[axis], INT32_MAX);
  std::vector<int32_t> all(g_idx.shape[0]);
  for (int64_t row = 0; row < std::ssize(all); ++row) {
    const int64_t group =
        g_idx.dtype == DType::kInt32
            ? static_cast<const volatile int32_t*>(g_idx.data)[row]
            : static_cast<const volatile int64_t*>(g_idx.data)[row];
    if (group < 0 || group >= groups) {
      return IndexError("part 'g_idx' holds ", group, " for row ", row,
                        ", but there are ", groups, " groups");
    }
    all[row] = static_cast<int32_t>(group);
  }
  return all;
}

absl::Status NullBlocksError() { return ValueError("the BlockTensor is null"); }

}  // namespace ndbridge::inline v1::internal
