// Reads a layer of bitsandbytes' nf4, fp4 or int8.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "ndbridge/blocks/internal/checkpoints/layer.h"
#include "ndbridge/core/views.h"
#include "ndbridge/platform/internal/float_mode.h"

namespace ndbridge::inline v1::internal {
namespace {

absl::StatusOr<std::vector<float>> FloatsOfLayer(const Layer& layer,
                                                 const char* name,
                                                 int64_t count) {
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor tensor,
                            layer.Fit(name, kScaleDTypes, {count}));
  return layer.Elements<float>(tensor);
}

// The table may have been rounded to bfloat16 with the rest of the model.
absl::Status CheckQuantMap(const Layer& layer, const BlockFormat& format) {
  if (!layer.Find("weight.quant_map")) return absl::OkStatus();
  NDBRIDGE_ASSIGN_OR_RETURN(const auto map,
                            FloatsOfLayer(layer, "weight.quant_map", 16));
  for (size_t code = 0; code < map.size(); ++code) {
    if (std::abs(map[code] - CodeValuesOf(format)[code]) < 0.004F) continue;
    return ValueError("tensor 'weight.quant_map' is not the table of ",
                      format.name);
  }
  return absl::OkStatus();
}

// The codes are bytes, which may be saved as elements of any wider dtype. The
// last of those is then padded.
absl::StatusOr<Tensor> StoredBytes(const Layer& layer, int64_t count) {
  constexpr DTypeSet kStorage = {DType::kUInt8,   DType::kInt8,
                                 DType::kFloat16, DType::kBfloat16,
                                 DType::kFloat32, DType::kFloat64};
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor weight, layer.Get("weight", kStorage));
  const int64_t items = BlockCount(count, Info(weight.view().dtype).itemsize());
  NDBRIDGE_ASSIGN_OR_RETURN(weight, layer.Fit("weight", kStorage, {items, 1}));
  NDBRIDGE_ASSIGN_OR_RETURN(weight, Reshape(weight, {items}));
  NDBRIDGE_ASSIGN_OR_RETURN(weight, BitCast(weight, DType::kUInt8));
  return Slice(weight, {Index::Range(0, count)});
}

// Decodes scales that are quantized themselves. That is done once, here, so
// that rows can be sliced wherever they can without nesting.
absl::StatusOr<Tensor> NestedScales(const Layer& layer, int64_t count) {
  NDBRIDGE_RETURN_IF_ERROR(
      layer.Choice({"quant_state.nested_dtype"}, "float32").status());
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t block,
                            layer.Integer({"quant_state.nested_blocksize"}));
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string text,
                            layer.Text({"quant_state.nested_offset"}));
  double offset = 0;
  if (!absl::SimpleAtod(text, &offset))
    return ValueError("setting 'quant_state.nested_offset' is not a number");
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor stored,
      layer.Fit("weight.absmax", {DType::kUInt8}, {count}));
  NDBRIDGE_ASSIGN_OR_RETURN(const auto codes, layer.Elements<uint8_t>(stored));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const auto map, FloatsOfLayer(layer, "weight.nested_quant_map", 256));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const auto outer,
      FloatsOfLayer(layer, "weight.nested_absmax", BlockCount(count, block)));
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor result,
                            Tensor::Allocate(DType::kFloat32, {count}));
  InDefaultFloatMode([&] {
    auto* scales = static_cast<float*>(result.view().data);
    for (int64_t i = 0, end = 0; const float scale : outer) {
      for (end = std::min(count, end + block); i < end; ++i) {
        // bitsandbytes rounds the product, so it must not fuse with the sum.
        const volatile float product = map[codes[i]] * scale;
        scales[i] = product + static_cast<float>(offset);
      }
    }
  });
  return layer.Beside(result, stored);
}

// The settings of a layer are JSON in one of its tensors.
absl::StatusOr<Settings> QuantState(const Layer& layer, const char* name) {
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor tensor,
                            layer.Get(name, {DType::kUInt8}));
  NDBRIDGE_ASSIGN_OR_RETURN(const auto bytes, layer.Elements<uint8_t>(tensor));
  absl::StatusOr<Settings> state =
      ParseSettings(std::string(bytes.begin(), bytes.end()), "quant_state.");
  if (state.ok()) return state;
  return WithContext(state.status(), absl::StrCat("tensor '", name, "'"));
}

absl::StatusOr<BlockTensor> ReadByQuantState(const Layer& layer) {
  NDBRIDGE_RETURN_IF_ERROR(layer.AllowSettings(
      "quant_state.quant_type quant_state.blocksize quant_state.shape.* "
      "quant_state.nested_blocksize quant_state.nested_dtype "
      "quant_state.nested_offset",
      "quant_state.dtype"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const std::string format,
      layer.Choice({"quant_state.quant_type"}, "nf4 fp4"));
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t block,
                            layer.Integer({"quant_state.blocksize"}));
  std::vector<int64_t> shape;
  for (const size_t rank =
           SettingsUnder(layer.settings(), "quant_state.shape").size();
       shape.size() < rank;) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const int64_t length,
        layer.Integer({absl::StrCat("quant_state.shape.", shape.size())}, 0));
    shape.push_back(length);
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const BlockRep rep,
                            DescribeBlocks(format, shape, {block}, {}));
  NDBRIDGE_RETURN_IF_ERROR(CheckQuantMap(layer, *rep.format));
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor values,
                            StoredBytes(layer, BlockCount(rep.size(), 2)));
  const int64_t blocks = BlockCount(rep.size(), block);
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor absmax,
      layer.Find("weight.nested_absmax") ||
              layer.HasSetting("quant_state.nested_offset")
          ? NestedScales(layer, blocks)
          : layer.Fit("weight.absmax", kScaleDTypes, {blocks}));
  return layer.Make(format, shape, {{"values", values}, {"absmax", absmax}},
                    {block});
}

// LLM.int8(), whose `SCB` has the largest magnitude of each row.
absl::StatusOr<BlockTensor> ReadInt8Rows(const Layer& layer) {
  NDBRIDGE_RETURN_IF_ERROR(layer.AllowTensors("weight SCB weight_format"));
  if (const Tensor format = layer.Find("weight_format")) {
    NDBRIDGE_ASSIGN_OR_RETURN(const auto code, layer.Elements<float>(format));
    if (code != std::vector<float>{0})
      return ValueError("tensor 'weight_format' must be 0, for plain rows");
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor values,
                            layer.Get("weight", {DType::kInt8}, 2));
  const int64_t rows = values.view().shape[0];
  NDBRIDGE_ASSIGN_OR_RETURN(const auto largest,
                            FloatsOfLayer(layer, "SCB", rows));
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor scales,
                            Tensor::Allocate(DType::kFloat32, {rows, 1}));
  InDefaultFloatMode([&] {
    std::ranges::transform(largest, static_cast<float*>(scales.view().data),
                           [](float each) { return each / 127; });
  });
  NDBRIDGE_ASSIGN_OR_RETURN(scales, layer.Beside(scales, values));
  return layer.MakeLinear(values, scales, {}, 1, 0);
}

}  // namespace

absl::StatusOr<BlockTensor> ReadBitsAndBytes(const Layer& layer) {
  // As in bitsandbytes, the layer's own state overrides the model's settings.
  NDBRIDGE_RETURN_IF_ERROR(layer.AllowSettings(
      "load_in_8bit _load_in_8bit",
      "load_in_4bit _load_in_4bit bnb_4bit_quant_type bnb_4bit_compute_dtype "
      "bnb_4bit_use_double_quant bnb_4bit_quant_storage llm_int8_threshold "
      "llm_int8_skip_modules llm_int8_enable_fp32_cpu_offload "
      "llm_int8_has_fp16_weight"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const std::string int8,
      layer.Choice({"load_in_8bit", "_load_in_8bit"}, "false true", "false"));
  if (int8 == "true") return ReadInt8Rows(layer);
  const char* name = "weight.quant_state.bitsandbytes__fp4";
  if (!layer.Find(name)) name = "weight.quant_state.bitsandbytes__nf4";
  NDBRIDGE_RETURN_IF_ERROR(layer.AllowTensors(
      absl::StrCat("weight weight.absmax weight.quant_map weight.nested_absmax "
                   "weight.nested_quant_map ",
                   name)));
  NDBRIDGE_ASSIGN_OR_RETURN(Settings state, QuantState(layer, name));
  return ReadByQuantState(layer.With(std::move(state)));
}

}  // namespace ndbridge::inline v1::internal
