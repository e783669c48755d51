#include "ndbridge/blocks/internal/checkpoints/layer.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/views.h"
#include "ndbridge/device/internal/order.h"

namespace ndbridge::inline v1::internal {
namespace {

template <class Predicate>
bool AnyName(std::string_view names, Predicate predicate) {
  while (!names.empty()) {
    const size_t length = std::min(names.find(' '), names.size());
    if (predicate(names.substr(0, length))) return true;
    names.remove_prefix(std::min(length + 1, names.size()));
  }
  return false;
}

bool IsListed(std::string_view names, std::string_view name) {
  return AnyName(names, [name](std::string_view each) { return each == name; });
}

bool KeyMatches(std::string_view patterns, std::string_view key) {
  return AnyName(patterns, [key](std::string_view pattern) {
    const size_t star = pattern.find('*');
    if (star == std::string_view::npos) return key == pattern;
    return key.size() >= pattern.size() &&
           key.starts_with(pattern.substr(0, star)) &&
           key.ends_with(pattern.substr(star + 1));
  });
}

// Whether `key`, or a setting that it is nested under, matches.
bool KeyOrParentMatches(std::string_view patterns, std::string_view key) {
  for (size_t dot = key.find('.'); dot != std::string_view::npos;
       dot = key.find('.', dot + 1)) {
    if (KeyMatches(patterns, key.substr(0, dot))) return true;
  }
  return KeyMatches(patterns, key);
}

// Messages are UTF-8, so this does not cut through a character.
std::string InQuotes(std::string_view text) {
  size_t length = std::min<size_t>(text.size(), 200);
  while (length != 0 && length < text.size() && (text[length] & 0xC0) == 0x80)
    --length;
  return absl::StrCat("'", std::string(text.substr(0, length)), "'");
}

// The first of `keys` that the layer has, for a message.
std::string KeyOf(const Layer& layer, std::initializer_list<std::string> keys) {
  for (const std::string& key : keys) {
    if (layer.HasSetting(key)) return InQuotes(key);
  }
  return InQuotes(*keys.begin());
}

bool DecodeAlike(const BlockTensor& a, const BlockTensor& b) {
  if (a.format() != b.format() || a.shape() != b.shape() ||
      a.parts()[0].tensor.view().dtype != b.parts()[0].tensor.view().dtype ||
      a.block_shape().size() != b.block_shape().size()) {
    return false;
  }
  for (size_t axis = 0; axis < a.block_shape().size(); ++axis) {
    const int64_t length = a.shape()[axis];
    if (std::min(a.block_shape()[axis], length) !=
        std::min(b.block_shape()[axis], length)) {
      return false;
    }
  }
  return true;
}

}  // namespace

absl::Status Layer::AllowSettings(std::string_view read,
                                  std::string_view ignored) const {
  for (const auto& [key, value] : settings_) {
    if (key == "quant_method" || KeyMatches(read, key) ||
        KeyOrParentMatches(ignored, key)) {
      continue;
    }
    return ValueError("setting ", InQuotes(key),
                      " is unknown, and may change the values");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Layer::Text(std::initializer_list<std::string> keys,
                                        const char* absent) const {
  std::optional<std::string> found;
  std::string_view found_key;
  for (const std::string& key : keys) {
    for (auto [each, end] = settings_.equal_range(key); each != end; ++each) {
      std::string text = absl::AsciiStrToLower(each->second);
      if (found.has_value() && *found != text) {
        return ValueError("setting ", InQuotes(found_key), " is ",
                          InQuotes(*found), ", but ", InQuotes(key), " is ",
                          InQuotes(text));
      }
      found = std::move(text);
      found_key = key;
    }
  }
  if (found.has_value()) return *std::move(found);
  if (absent != nullptr) return std::string(absent);
  return ValueError("setting ", KeyOf(*this, keys), " is missing");
}

absl::StatusOr<std::string> Layer::Choice(
    std::initializer_list<std::string> keys, std::string_view choices,
    const char* absent) const {
  NDBRIDGE_ASSIGN_OR_RETURN(std::string text, Text(keys, absent));
  if (IsListed(choices, text)) return text;
  return ValueError("setting ", KeyOf(*this, keys), " is ", InQuotes(text),
                    ", but only these are supported: ", std::string(choices));
}

absl::StatusOr<int64_t> Layer::Integer(std::initializer_list<std::string> keys,
                                       int64_t least,
                                       const char* absent) const {
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string text, Text(keys, absent));
  if (int32_t number = 0; absl::SimpleAtoi(text, &number) && number >= least)
    return number;
  return ValueError("setting ", KeyOf(*this, keys), " is ", InQuotes(text),
                    ", but must be an integer from ", least, " to ", INT32_MAX);
}

absl::Status Layer::AllowTensors(std::string_view names) const {
  constexpr std::string_view kUnused =
      "bias input_scale input_zero_point input_global_scale activation_scale "
      "output_scale output_zero_point k_scale v_scale";
  for (const BlockPart& part : tensors_) {
    if (!IsListed(names, part.name) && !IsListed(kUnused, part.name)) {
      return ValueError("tensor ", InQuotes(part.name),
                        " is unknown, and may change the values; with these "
                        "settings, a quantized layer has: ",
                        std::string(names));
    }
    if (std::ranges::find(tensors_, part.name, &BlockPart::name) != &part)
      return ValueError("tensor ", InQuotes(part.name), " is given twice");
  }
  return absl::OkStatus();
}

Tensor Layer::Find(std::string_view name) const {
  const auto* found = std::ranges::find(tensors_, name, &BlockPart::name);
  return found != tensors_.end() ? found->tensor : Tensor();
}

absl::StatusOr<Tensor> Layer::Fit(const char* name, DTypeSet dtypes,
                                  std::vector<int64_t> shape) const {
  const Tensor tensor = Find(name);
  if (!tensor) return ValueError("tensor '", name, "' is missing");
  return FitPart(tensor, {name, std::move(shape), dtypes}, waiter_);
}

absl::StatusOr<Tensor> Layer::Get(const char* name, DTypeSet dtypes,
                                  size_t least_rank) const {
  const Tensor tensor = Find(name);
  if (!tensor) return Fit(name, dtypes, {});
  const absl::Span<const int64_t> shape = tensor.view().shape;
  if (shape.size() < least_rank) {
    return ValueError("tensor '", name, "' has shape ", FormatDims(shape),
                      ", but needs ", least_rank, " axes");
  }
  return Fit(name, dtypes, {shape.begin(), shape.end()});
}

absl::StatusOr<Tensor> Layer::OnHost(const Tensor& tensor, DType dtype) const {
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor host,
      ConformSource(tensor,
                    {.dtype = dtype, .device = Device(), .order = Order::kC},
                    {}, waiter_));
  NDBRIDGE_RETURN_IF_ERROR(AwaitReady(host, waiter_));
  return host;
}

absl::StatusOr<Tensor> Layer::Beside(const Tensor& tensor,
                                     const Tensor& like) const {
  const Device device = like.view().device;
  if (device.host_readable()) return tensor;
  return ConformSource(tensor, {.device = device}, {}, waiter_);
}

absl::StatusOr<Tensor> Layer::FirstColumns(const Tensor& matrix,
                                           int64_t count) const {
  if (matrix.view().shape[1] == count) return matrix;
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor unpacked,
      ConformSource(matrix, {.packed = false}, {}, waiter_));
  return Slice(unpacked, {Index::Range(), Index::Range(0, count)});
}

absl::StatusOr<BlockTensor> Layer::Make(std::string_view format,
                                        const Dims& shape,
                                        std::vector<BlockPart> parts,
                                        const Dims& block_shape) const {
  NDBRIDGE_ASSIGN_OR_RETURN(
      BlockTensor blocks,
      MakeBlocks(format, shape, parts, block_shape, waiter_));
  NDBRIDGE_RETURN_IF_ERROR(CheckGroups(blocks));
  const Tensor g_idx = blocks.part("g_idx");
  if (!g_idx) return blocks;
  NDBRIDGE_ASSIGN_OR_RETURN(const auto groups, Elements<int64_t>(g_idx));
  for (int64_t i = 0; i < std::ssize(groups); ++i) {
    if (groups[i] != i / block_shape.span()[1]) return blocks;
  }
  std::erase_if(parts,
                [](const BlockPart& part) { return part.name == "g_idx"; });
  return MakeBlocks(format, shape, parts, block_shape, waiter_);
}

absl::StatusOr<BlockTensor> Layer::MakeLinear(const Tensor& values,
                                              const Tensor& scales,
                                              const Tensor& zeros, int64_t rows,
                                              int64_t columns) const {
  const absl::Span<const int64_t> shape = values.view().shape;
  std::vector<int64_t> block(shape.size() - 2, 1);
  for (const int64_t length : {rows, columns}) {
    block.push_back(length != 0 ? length
                                : std::max<int64_t>(shape[block.size()], 1));
  }
  return Make("linear", shape,
              {{"values", values}, {"scales", scales}, {"zero_points", zeros}},
              block);
}

absl::StatusOr<BlockTensor> Layer::MakeMicroscaled(
    std::string_view format, const char* values,
    std::vector<BlockPart> parts) const {
  NDBRIDGE_ASSIGN_OR_RETURN(const BlockFormat* known, FindBlockFormat(format));
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor codes,
                            Get(values, {DType::kUInt8, known->element}, 2));
  const TensorView& view = codes.view();
  std::vector<int64_t> shape(view.shape.begin(), view.shape.end());
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(DType::kFloat64, shape));
  shape.back() *= Info(view.dtype).bits / Info(known->element).bits;
  parts.push_back({"values", codes});
  return Make(format, shape, std::move(parts));
}

absl::StatusOr<Tensor> CodesIn(const Tensor& words, int64_t bits) {
  if (bits == 8) return BitCast(words, DType::kUInt8);
  return BitCast(words, bits == 4 ? DType::kUInt4 : DType::kUInt2,
                 /*packed=*/true);
}

absl::StatusOr<BlockTensor> ReadByAnyScheme(
    absl::Span<const std::string> names,
    absl::FunctionRef<absl::StatusOr<BlockTensor>(size_t)> read) {
  if (names.size() == 1) return read(0);
  BlockTensor found;
  std::string found_name;
  std::string reasons;
  for (size_t i = 0; i < names.size(); ++i) {
    absl::StatusOr<BlockTensor> blocks = read(i);
    if (!blocks.ok()) {
      if (!absl::IsInvalidArgument(blocks.status())) return blocks;
      if (i < 8) {
        absl::StrAppend(&reasons, "\n  ", names[i], ": ",
                        blocks.status().message());
      }
    } else if (!found) {
      found = *std::move(blocks);
      found_name = names[i];
    } else if (!DecodeAlike(found, *blocks)) {
      return ValueError("the tensors fit both ", found_name, " and ", names[i],
                        ", which give different values; pass only the "
                        "settings that apply to this layer");
    }
  }
  if (found) return found;
  return ValueError("the tensors fit none of the settings' schemes:", reasons);
}

}  // namespace ndbridge::inline v1::internal
