// The formats' names, and the parts that each family has.

#include "ndbridge/blocks/internal/formats.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "ndbridge/blocks/internal/parts.h"
#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"

namespace ndbridge::inline v1 {

absl::Span<const char* const> BlockFormats() {
  static constexpr auto kNames = [] {
    std::array<const char*, internal::kBlockFormats.size()> names = {};
    for (size_t i = 0; i < names.size(); ++i)
      names[i] = internal::kBlockFormats[i].name;
    return names;
  }();
  return kNames;
}

namespace internal {
namespace {

template <class Predicate>
DTypeSet DTypesWhere(Predicate predicate) {
  DTypeSet set;
  for (const DTypeInfo& row : AllDTypes()) {
    if (predicate(row.dtype)) set.insert(row.dtype);
  }
  return set;
}

const TensorView* GivenPart(absl::Span<const BlockPart> given,
                            std::string_view name) {
  const auto* found = std::ranges::find(given, name, &BlockPart::name);
  return found != given.end() && found->tensor ? &found->tensor.view()
                                               : nullptr;
}

// The formats whose blocks lie along the last axis, and have a fixed length.
absl::Status DescribeFixed(BlockRep& rep, absl::Span<const BlockPart> given) {
  const BlockFormat& format = *rep.format;
  const absl::Span<const int64_t> shape = rep.shape.span();
  if (!rep.block_shape.span().empty())
    return ValueError("its blocks are fixed, so it takes no block_shape");
  if (shape.back() % format.values != 0) {
    return ValueError("the last axis must be a multiple of ", format.values);
  }
  const auto per_block = [&](const char* name, DType dtype, int64_t items) {
    PartSpec spec = {name, {shape.begin(), shape.end()}, {dtype}, false, dtype};
    spec.shape.back() = shape.back() / format.values * items;
    if (shape.size() == 1) {
      spec.rows = format.values;
      spec.items = items;
    }
    return spec;
  };
  if (format.family == BlockFamily::kGguf) {
    rep.specs = {per_block("blocks", DType::kUInt8, format.bytes)};
    return absl::OkStatus();
  }
  const bool mx = format.family == BlockFamily::kMx;
  rep.specs = {per_block("values", format.element, format.values),
               per_block("scales",
                         mx ? DType::kFloat8E8M0Fnu : DType::kFloat8E4M3Fn, 1)};
  if (mx) return absl::OkStatus();
  for (const char* name : {"global_scale", "global_divisor"})
    rep.specs.push_back({name, {}, kScaleDTypes, true, {}, 0});
  if (GivenPart(given, "global_scale") != nullptr &&
      GivenPart(given, "global_divisor") != nullptr) {
    return TypeError(
        "it takes part 'global_scale' or 'global_divisor', not both");
  }
  return absl::OkStatus();
}

absl::Status DescribeLinear(BlockRep& rep, absl::Span<const BlockPart> given) {
  const absl::Span<const int64_t> shape = rep.shape.span();
  const absl::Span<const int64_t> block = rep.block_shape.span();
  if (block.size() != shape.size())
    return ValueError("it needs a block_shape, with a length for each axis");
  std::vector<int64_t> grid(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    grid[axis] = BlockCount(shape[axis], block[axis]);
  DTypeSet zeros = DTypesWhere(IsInteger);
  if (const TensorView* values = GivenPart(given, "values"))
    zeros.insert(values->dtype);
  rep.specs = {
      {"values", {shape.begin(), shape.end()}, DTypesWhere([](DType dtype) {
         return CanEncodeLinear(dtype) || dtype == DType::kBfloat16;
       })},
      {"scales", grid, kScaleDTypes, false, {}, block[0], 1, true},
      {"zero_points", grid, zeros, true, {}, block[0], 1, true}};
  return absl::OkStatus();
}

absl::Status DescribeNf4(BlockRep& rep) {
  if (rep.block_shape.span().empty()) rep.block_shape = {64};
  const int64_t block = rep.block_shape.span()[0];
  if (rep.block_shape.span().size() != 1 || block % 16 != 0)
    return ValueError("its block_shape must be one multiple of 16");
  const int64_t row = TensorView{.shape = rep.shape.span().subspan(1)}.size();
  rep.specs = {{"values",
                {BlockCount(rep.size(), 2)},
                {DType::kUInt8},
                false,
                DType::kUInt8,
                2,
                row},
               {"absmax",
                {BlockCount(rep.size(), block)},
                kScaleDTypes,
                false,
                {},
                block,
                row,
                true}};
  return absl::OkStatus();
}

// The width of GPTQ's codes shows only in the size of its parts.
int GptqBits(const BlockRep& rep, absl::Span<const BlockPart> given) {
  const TensorView* weights = GivenPart(given, "qweight");
  const TensorView* zeros = GivenPart(given, "qzeros");
  const bool no_rows = rep.shape.span()[0] == 0;
  const TensorView* part = no_rows ? zeros : weights;
  const size_t axis = no_rows ? 1 : 0;
  if (part == nullptr) return 4;
  const int64_t codes = rep.shape.span()[axis];
  const int64_t words =
      part->rank() == 2
          ? part->shape[axis]
          : part->size() / std::max<int64_t>(rep.shape.span()[1], 1);
  for (const int bits : {4, 8, 2, 3}) {
    if (words == WordCount(codes, bits) &&
        (no_rows || codes % 32 * bits % 32 == 0)) {
      return bits;
    }
  }
  return 4;
}

// The rows of a group, where only the number of groups is known. The last group
// may be short, so 192 rows in two groups may well be 128 and 64. Groups are
// powers of two in practice, and no two of those give the same number.
absl::StatusOr<int64_t> InferGroupSize(int64_t rows, int64_t groups) {
  if (rows == 0) return 1;
  if (groups == 1) return rows;
  if (groups != 0 && rows % groups == 0 &&
      std::has_single_bit(static_cast<uint64_t>(rows / groups))) {
    return rows / groups;
  }
  return ValueError(
      "the ", groups, " groups of part 'scales' do not show how many of the ",
      rows, " rows each has; give block_shape=(group_size, 1), or a g_idx");
}

// GPTQ and AWQ, whose groups are runs of rows.
absl::Status DescribeGrouped(BlockRep& rep, absl::Span<const BlockPart> given) {
  if (rep.shape.span().size() != 2)
    return ValueError("its shape must be (in_features, out_features)");
  const int64_t rows = rep.shape.span()[0];
  const int64_t columns = rep.shape.span()[1];
  const bool awq = rep.format->family == BlockFamily::kAwq;
  rep.bits = awq ? 4 : GptqBits(rep, given);
  if (awq ? columns % 8 != 0 : rows % 32 * rep.bits % 32 != 0) {
    return ValueError("part 'qweight' has codes of ", rep.bits,
                      " bits, which do not fill its words");
  }
  const TensorView* scales = GivenPart(given, "scales");
  int64_t groups = scales == nullptr ? 1
                   : scales->rank() == 2
                       ? scales->shape[0]
                       : scales->size() / std::max<int64_t>(columns, 1);
  int64_t group = 0;
  if (const auto block = rep.block_shape.span(); !block.empty()) {
    if (block.size() != 2 || block[1] != 1)
      return ValueError("its block_shape must be (group_size, 1)");
    group = block[0];
  }
  if (GivenPart(given, "g_idx") != nullptr) {
    if (group != 0 && groups != BlockCount(rows, group)) {
      return ValueError("its block_shape makes ", BlockCount(rows, group),
                        " groups, but parts 'g_idx' and 'scales' have ",
                        groups);
    }
    rep.stated_group_size = std::exchange(group, 0);
    rep.block_shape = {};
  } else {
    if (group == 0) {
      NDBRIDGE_ASSIGN_OR_RETURN(group, InferGroupSize(rows, groups));
    }
    groups = BlockCount(rows, group);
    rep.block_shape = {group, 1};
  }
  const int64_t across = WordCount(columns, rep.bits);
  const int64_t down = WordCount(rows, rep.bits);
  rep.specs = {
      awq ? PartSpec{"qweight", {rows, across}, kWordDTypes}
          : PartSpec{"qweight",
                     {down, columns},
                     kWordDTypes,
                     false,
                     {},
                     32,
                     rep.bits},
      {"scales", {groups, columns}, kScaleDTypes, false, {}, group, 1, true},
      {"qzeros", {groups, across}, kWordDTypes, false, {}, group, 1, true},
      {"g_idx", {rows}, kIndexDTypes, true}};
  return absl::OkStatus();
}

// The formats whose shape is (out_features, in_features) have their groups
// along each row.
absl::Status CheckRowGroups(const BlockRep& rep) {
  const absl::Span<const int64_t> block = rep.block_shape.span();
  if (rep.shape.span().size() != 2)
    return ValueError("its shape must be (out_features, in_features)");
  if (!block.empty() && (block.size() != 2 || block[0] != 1))
    return ValueError("its block_shape must be (1, group_size)");
  return absl::OkStatus();
}

// The transpose of GPTQ or AWQ, on the same parts.
absl::Status DescribeTransposed(BlockRep& rep,
                                absl::Span<const BlockPart> given) {
  NDBRIDGE_RETURN_IF_ERROR(CheckRowGroups(rep));
  const auto transpose = [&rep] {
    for (Dims* dims : {&rep.shape, &rep.block_shape}) {
      if (const auto pair = dims->span(); !pair.empty())
        *dims = Dims(pair[1], pair[0]);
    }
  };
  transpose();
  const absl::Status status = DescribeGrouped(rep, given);
  transpose();
  for (PartSpec& spec : rep.specs) {
    const std::string_view name = spec.name;
    const bool packed =
        name == "qzeros" ||
        (name == "qweight" && rep.format->family == BlockFamily::kAwq);
    spec.rows = name == "g_idx" ? 0 : packed ? 32 : 1;
    spec.items = packed ? rep.bits : 1;
    spec.describes = false;
    spec.transposed = true;
  }
  return status;
}

absl::Status DescribeGroupedUint(BlockRep& rep,
                                 absl::Span<const BlockPart> given) {
  NDBRIDGE_RETURN_IF_ERROR(CheckRowGroups(rep));
  if (rep.block_shape.span().empty())
    return ValueError("it needs a block_shape of (1, group_size)");
  const int64_t rows = rep.shape.span()[0];
  const int64_t columns = rep.shape.span()[1];
  const int64_t group = rep.stated_group_size = rep.block_shape.span()[1];
  const int64_t groups = BlockCount(columns, group);
  // A row may be padded to a whole group, or to a whole word of 16 codes.
  int64_t width = columns;
  if (const TensorView* values = GivenPart(given, "values");
      values != nullptr && values->rank() == 2 && values->shape[1] > columns &&
      values->shape[1] - columns < std::max<int64_t>(group, 16)) {
    width = values->shape[1];
  }
  constexpr DTypeSet kCodes = {DType::kUInt2, DType::kUInt4, DType::kUInt8};
  constexpr DTypeSet kZeros = {DType::kUInt2,   DType::kUInt4,
                               DType::kUInt8,   DType::kFloat16,
                               DType::kFloat32, DType::kBfloat16};
  rep.specs = {{"values", {rows, width}, kCodes},
               {"scales", {rows, groups}, kScaleDTypes},
               {"zero_points", {rows, groups}, kZeros, true},
               {"g_idx", {columns}, kIndexDTypes, true, {}, 0}};
  return absl::OkStatus();
}

absl::Status DescribeParts(BlockRep& rep, absl::Span<const BlockPart> given) {
  if (rep.shape.span().empty()) return ValueError("it needs at least one axis");
  if (std::ranges::any_of(rep.block_shape.span(),
                          [](int64_t n) { return n < 1; }))
    return ValueError("the lengths of block_shape must be positive");
  switch (rep.format->family) {
    case BlockFamily::kLinear:
      return DescribeLinear(rep, given);
    case BlockFamily::kNf4:
      return DescribeNf4(rep);
    case BlockFamily::kGptq:
    case BlockFamily::kAwq:
      return rep.format->transposed ? DescribeTransposed(rep, given)
                                    : DescribeGrouped(rep, given);
    case BlockFamily::kGroupedUint:
      return DescribeGroupedUint(rep, given);
    default:
      return DescribeFixed(rep, given);
  }
}

}  // namespace

bool CanEncodeLinear(DType dtype) {
  return CanHoldScale(dtype) && Info(dtype).bits <= 16;
}

absl::StatusOr<const BlockFormat*> FindBlockFormat(std::string_view name) {
  for (const BlockFormat& format : kBlockFormats) {
    if (name == format.name) return &format;
  }
  const std::string shown(name.substr(0, 64));
  return ValueError("unknown block format '", shown, "'; the formats are ",
                    absl::StrJoin(BlockFormats(), ", "));
}

absl::StatusOr<BlockRep> DescribeBlocks(std::string_view format,
                                        const Dims& shape,
                                        const Dims& block_shape,
                                        absl::Span<const BlockPart> given) {
  BlockRep rep = {nullptr, shape, block_shape};
  NDBRIDGE_ASSIGN_OR_RETURN(rep.format, FindBlockFormat(format));
  NDBRIDGE_RETURN_IF_ERROR(CheckFits(shape, "length"));
  NDBRIDGE_RETURN_IF_ERROR(CheckFits(block_shape, "block length"));
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(DType::kFloat64, shape.span()));
  if (const absl::Status status = DescribeParts(rep, given); !status.ok()) {
    return WithContext(status, absl::StrCat(rep.format->name, " of shape ",
                                            FormatDims(shape.span())));
  }
  return rep;
}

}  // namespace internal
}  // namespace ndbridge::inline v1
