// Chooses the reader of a checkpoint's quantization method, and has the short
// ones. Each reader begins by listing every setting and tensor that it knows.

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/blocks/internal/checkpoints/layer.h"
#include "ndbridge/blocks/internal/codec.h"
#include "ndbridge/core/views.h"

namespace ndbridge::inline v1::internal {
namespace {

// The settings of GPTQ and AWQ that say only how the codes were chosen, which
// layers have them, or which kernels should run them.
constexpr std::string_view kRecipeSettings =
    "sym zero_point meta lm_head damp_percent damp_auto_increment mse dataset "
    "tokenizer true_sequential static_groups act_group_aware hyb_act "
    "batch_size pad_token_id model_seqlen max_input_length "
    "cache_block_outputs block_name_to_quantize model_name_or_path "
    "model_file_base_name module_name_preceding_first_block "
    "modules_in_block_to_quantize modules_to_not_convert use_cuda_fp16 "
    "use_exllama disable_exllama exllama_config do_fuse fuse_max_seq_len "
    "modules_to_fuse dynamic.*.sym dynamic.*.mse";

// The prefixes of the keys of each scheme: the model's own, which is empty, and
// GPTQModel's overrides for some layers.
std::set<std::string> SchemePrefixes(const Layer& layer) {
  std::set<std::string> prefixes = {""};
  for (const auto& [key, value] : layer.settings()) {
    if (key.starts_with("dynamic."))
      prefixes.insert(key.substr(0, key.rfind('.') + 1));
  }
  return prefixes;
}

struct GroupScheme {
  auto operator<=>(const GroupScheme&) const = default;

  int64_t bits = 0;
  int64_t group = 0;  // -1 for one group.
  bool reordered = false;
};

absl::StatusOr<GroupScheme> ReadGroupScheme(const Layer& layer, bool awq,
                                            const std::string& prefix) {
  const auto key = [&](const char* name) {
    return layer.HasSetting(prefix + name) ? prefix + name : name;
  };
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string bits,
                            layer.Choice({key("bits")}, awq ? "4" : "2 3 4 8"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const std::string reordered,
      layer.Choice({key("desc_act")}, awq ? "false" : "true false", "false"));
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string size,
                            layer.Text({key("group_size")}));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const int64_t group,
      layer.Integer({key("group_size")}, size == "-1" ? -1 : 1));
  return GroupScheme{bits[0] - '0', group, reordered == "true"};
}

// AWQ's GEMV layout packs along each row, and pads the rows of its scales and
// zero points to a number of words that depends on the group size.
absl::StatusOr<BlockTensor> ReadGemv(const Layer& layer, const Tensor& words,
                                     int64_t rows, int64_t columns,
                                     int64_t group) {
  NDBRIDGE_RETURN_IF_ERROR(layer.AllowTensors("qweight scales qzeros"));
  if (columns % group != 0) {
    return ValueError("setting 'group_size' does not divide the ", columns,
                      " inputs");
  }
  const int64_t groups = columns / group;
  const int64_t multiple = group == 32 ? 4 : group == 64 ? 2 : 1;
  const int64_t width = BlockCount(groups, 8 * multiple) * multiple;
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor scales, layer.Fit("scales", kScaleDTypes, {rows, 8 * width}));
  NDBRIDGE_ASSIGN_OR_RETURN(scales, layer.FirstColumns(scales, groups));
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor zeros,
                            layer.Fit("qzeros", kWordDTypes, {rows, width}));
  NDBRIDGE_ASSIGN_OR_RETURN(zeros, CodesIn(zeros, 4));
  NDBRIDGE_ASSIGN_OR_RETURN(zeros, layer.FirstColumns(zeros, groups));
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor values, CodesIn(words, 4));
  return layer.Make(
      "grouped_uint", {rows, columns},
      {{"values", values}, {"scales", scales}, {"zero_points", zeros}},
      {1, group});
}

absl::StatusOr<BlockTensor> ReadWords(const Layer& layer,
                                      const std::string& layout,
                                      const GroupScheme& scheme) {
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor words,
                            layer.Get("qweight", kWordDTypes, 2));
  const int64_t down = words.view().shape[0];
  const int64_t across = words.view().shape[1];
  if (words.view().rank() != 2 || std::max(down, across) > INT32_MAX)
    return ValueError("tensor 'qweight' must be a matrix of a usual size");
  const int64_t rows = layout == "gemv"   ? down
                       : layout == "gemm" ? 8 * across
                                          : across;
  const int64_t columns = layout == "gemv"   ? 8 * across
                          : layout == "gemm" ? down
                                             : 32 * down / scheme.bits;
  const int64_t group =
      scheme.group > 0 ? scheme.group : std::max<int64_t>(columns, 1);
  if (layout == "gemv") return ReadGemv(layer, words, rows, columns, group);
  if (scheme.reordered)
    NDBRIDGE_RETURN_IF_ERROR(layer.Get("g_idx", kIndexDTypes).status());
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor zeros,
      layer.Fit("qzeros", kWordDTypes,
                {BlockCount(columns, group),
                 WordCount(rows, static_cast<int>(scheme.bits))}));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor scales,
      layer.Fit("scales", kScaleDTypes, {BlockCount(columns, group), rows}));
  return layer.Make(layout == "gemm" ? "awq.t" : layout + ".t", {rows, columns},
                    {{"qweight", words},
                     {"scales", scales},
                     {"qzeros", zeros},
                     {"g_idx", layer.Find("g_idx")}},
                    {1, group});
}

absl::StatusOr<BlockTensor> ReadGptqOrAwq(const Layer& layer, bool awq) {
  NDBRIDGE_RETURN_IF_ERROR(layer.AllowSettings(
      "method bits group_size desc_act format checkpoint_format version "
      "backend pack_dtype is_marlin_format dynamic.*.bits "
      "dynamic.*.group_size dynamic.*.desc_act",
      kRecipeSettings));
  NDBRIDGE_RETURN_IF_ERROR(layer.Text({"quant_method", "method"}).status());
  NDBRIDGE_RETURN_IF_ERROR(
      layer.Choice({"pack_dtype"}, "int32", "int32").status());
  NDBRIDGE_RETURN_IF_ERROR(
      layer.Choice({"is_marlin_format"}, "false", "false").status());
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string backend,
                            layer.Text({"backend"}, ""));
  if (backend == "llm-awq")  // The others name only a kernel.
    return ValueError("setting 'backend' is 'llm-awq', which is not supported");
  NDBRIDGE_ASSIGN_OR_RETURN(
      const std::string layout,
      layer.Choice({"checkpoint_format", "format", "version"},
                   awq ? "gemm gemv" : "gptq gptq_v2", awq ? "gemm" : "gptq"));
  NDBRIDGE_RETURN_IF_ERROR(layer.AllowTensors("qweight scales qzeros g_idx"));
  std::map<GroupScheme, std::string> schemes;
  for (const std::string& prefix : SchemePrefixes(layer)) {
    NDBRIDGE_ASSIGN_OR_RETURN(const GroupScheme scheme,
                              ReadGroupScheme(layer, awq, prefix));
    schemes.emplace(scheme, prefix.empty()
                                ? "the default"
                                : prefix.substr(0, prefix.size() - 1));
  }
  return ReadByAnyScheme(schemes, [&](const GroupScheme& scheme) {
    return ReadWords(layer, layout, scheme);
  });
}

// DeepSeek's fp8 in tiles, or fp8 with one scale. `weight_scale_inv` is a
// factor in spite of its name.
absl::StatusOr<BlockTensor> ReadFp8(const Layer& layer) {
  NDBRIDGE_RETURN_IF_ERROR(layer.AllowSettings(
      "fmt scale_fmt weight_block_size.0 weight_block_size.1",
      "activation_scheme dequantize expert_dtype ignored_layers "
      "modules_to_convert modules_to_not_convert"));
  NDBRIDGE_RETURN_IF_ERROR(layer.Choice({"fmt"}, "e4m3", "e4m3").status());
  NDBRIDGE_RETURN_IF_ERROR(
      layer.Choice({"scale_fmt"}, "float ue8m0", "float").status());
  int64_t rows = 0;
  int64_t columns = 0;
  if (layer.HasSetting("weight_block_size.0")) {
    NDBRIDGE_ASSIGN_OR_RETURN(rows, layer.Integer({"weight_block_size.0"}));
    NDBRIDGE_ASSIGN_OR_RETURN(columns, layer.Integer({"weight_block_size.1"}));
  }
  const char* name =
      layer.Find("weight_scale") ? "weight_scale" : "weight_scale_inv";
  NDBRIDGE_RETURN_IF_ERROR(layer.AllowTensors(absl::StrCat("weight ", name)));
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor values,
                            layer.Get("weight", {DType::kFloat8E4M3Fn}, 2));
  DTypeSet dtypes = kScaleDTypes;
  dtypes.insert(DType::kUInt8);
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor scales, layer.Get(name, dtypes));
  if (scales.view().dtype == DType::kUInt8) {
    NDBRIDGE_ASSIGN_OR_RETURN(scales, BitCast(scales, DType::kFloat8E8M0Fnu));
  }
  return layer.MakeLinear(values, scales, {}, rows, columns);
}

// gpt-oss gives the 16 bytes of each block an axis of their own.
absl::StatusOr<BlockTensor> ReadMxfp4(const Layer& layer) {
  NDBRIDGE_RETURN_IF_ERROR(
      layer.AllowSettings("", "dequantize modules_to_not_convert"));
  NDBRIDGE_RETURN_IF_ERROR(layer.AllowTensors("blocks scales"));
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor bytes,
                            layer.Get("blocks", {DType::kUInt8}, 3));
  const absl::Span<const int64_t> stored = bytes.view().shape;
  std::vector<int64_t> shape(stored.begin(), stored.end() - 1);
  if (stored.back() != 16 || shape.back() > INT32_MAX)
    return ValueError("tensor 'blocks' must have 16 bytes for each block");
  shape.back() *= 32;
  return layer.Make("mxfp4", shape,
                    {{"values", bytes}, {"scales", layer.Find("scales")}});
}

// The settings are those of config.json, or of hf_quant_config.json. ModelOpt
// derives the `config_groups` from its `quant_algo`.
absl::StatusOr<BlockTensor> ReadModelOpt(const Layer& layer) {
  NDBRIDGE_RETURN_IF_ERROR(layer.AllowSettings(
      "quant_algo quantization.quant_algo group_size quantization.group_size",
      "producer ignore kv_cache_scheme kv_cache_quant_algo "
      "quantization.exclude_modules quantization.kv_cache_quant_algo "
      "config_groups.*.targets config_groups.*.input_activations "
      "config_groups.*.weights.dynamic config_groups.*.weights.num_bits "
      "config_groups.*.weights.type config_groups.*.weights.group_size"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const std::string algorithm,
      layer.Choice({"quant_algo", "quantization.quant_algo"},
                   "nvfp4 w4a16_nvfp4 fp8"));
  const Tensor scales = layer.Find("weight_scale");
  if (algorithm == "fp8") {
    NDBRIDGE_RETURN_IF_ERROR(layer.AllowTensors("weight weight_scale"));
    NDBRIDGE_ASSIGN_OR_RETURN(const Tensor values,
                              layer.Get("weight", {DType::kFloat8E4M3Fn}, 2));
    return layer.MakeLinear(values, scales, {}, 0, 0);
  }
  NDBRIDGE_RETURN_IF_ERROR(
      layer.Choice({"group_size", "quantization.group_size"}, "16", "16")
          .status());
  NDBRIDGE_RETURN_IF_ERROR(
      layer.AllowTensors("weight weight_scale weight_scale_2"));
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor global,
                            layer.Get("weight_scale_2", kScaleDTypes));
  // Scales that are plain bytes have been reordered for a GPU.
  NDBRIDGE_RETURN_IF_ERROR(
      layer.Get("weight_scale", {DType::kFloat8E4M3Fn}).status());
  return layer.MakeMicroscaled("nvfp4", "weight",
                               {{"scales", scales}, {"global_scale", global}});
}

// Zero points are floats, or are packed like the codes, with each row padded to
// a whole byte.
absl::StatusOr<Tensor> NBitsZeros(const Layer& layer, int64_t rows,
                                  int64_t groups, int64_t bits) {
  Tensor given = layer.Find("zero_points");
  if (!given || given.view().dtype != DType::kUInt8) return given;
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor zeros,
                            layer.Fit("zero_points", {DType::kUInt8},
                                      {rows, BlockCount(groups * bits, 8)}));
  NDBRIDGE_ASSIGN_OR_RETURN(zeros, CodesIn(zeros, bits));
  return layer.FirstColumns(zeros, groups);
}

// ONNX Runtime's operator, whose tensors are named as its inputs are.
absl::StatusOr<BlockTensor> ReadMatMulNBits(const Layer& layer) {
  NDBRIDGE_RETURN_IF_ERROR(layer.AllowSettings(
      "K N bits block_size weight_prepacked", "accuracy_level"));
  NDBRIDGE_RETURN_IF_ERROR(
      layer.Choice({"weight_prepacked"}, "0", "0").status());
  NDBRIDGE_RETURN_IF_ERROR(layer.AllowTensors("B scales zero_points g_idx"));
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t rows, layer.Integer({"N"}));
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t columns, layer.Integer({"K"}));
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t group, layer.Integer({"block_size"}));
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string width,
                            layer.Choice({"bits"}, "2 4 8", "4"));
  if (group % 16 != 0)
    return ValueError("setting 'block_size' must be a multiple of 16");
  const int64_t bits = width[0] - '0';
  const int64_t groups = BlockCount(columns, group);
  const int64_t bytes = group * bits / 8;
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor values, layer.Fit("B", {DType::kUInt8}, {rows, groups, bytes}));
  NDBRIDGE_ASSIGN_OR_RETURN(values, Reshape(values, {rows, groups * bytes}));
  NDBRIDGE_ASSIGN_OR_RETURN(values, CodesIn(values, bits));
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor zeros,
                            NBitsZeros(layer, rows, groups, bits));
  Tensor g_idx = layer.Find("g_idx");
  if (g_idx && g_idx.view().size() == groups * group) {  // It may be padded.
    NDBRIDGE_ASSIGN_OR_RETURN(g_idx, Slice(g_idx, {Index::Range(0, columns)}));
  }
  return layer.Make("grouped_uint", {rows, columns},
                    {{"values", values},
                     {"scales", layer.Find("scales")},
                     {"zero_points", zeros},
                     {"g_idx", g_idx}},
                    {1, group});
}

absl::StatusOr<BlockTensor> ReadByMethod(const Layer& layer,
                                         std::string_view method) {
  if (method == "bitsandbytes") return ReadBitsAndBytes(layer);
  if (method == "compressed-tensors") return ReadCompressedTensors(layer);
  if (method == "fp8") return ReadFp8(layer);
  if (method == "mxfp4") return ReadMxfp4(layer);
  if (method == "modelopt") return ReadModelOpt(layer);
  if (method == "matmulnbits") return ReadMatMulNBits(layer);
  return ReadGptqOrAwq(layer, method == "awq");
}

// Checkpoints leave some layers as they were, such as embeddings and norms.
bool IsPlainLayer(absl::Span<const BlockPart> tensors) {
  constexpr DTypeSet kPlain = {DType::kFloat16, DType::kBfloat16,
                               DType::kFloat32, DType::kFloat64};
  const auto is_weight = [&](const BlockPart& part) {
    return part.name == "weight" && part.tensor &&
           kPlain.contains(part.tensor.view().dtype);
  };
  return std::ranges::any_of(tensors, is_weight) &&
         std::ranges::all_of(tensors, [&](const BlockPart& part) {
           return is_weight(part) || part.name == "bias";
         });
}

// A whole config.json has the quantization settings in one of these places.
Settings QuantizationSettings(Settings all) {
  for (const char* key : {"quantization_config", "compression_config",
                          "text_config.quantization_config"}) {
    if (Settings own = SettingsUnder(all, key); !own.empty()) return own;
  }
  return all;
}

}  // namespace

absl::StatusOr<BlockTensor> ReadLayer(absl::Span<const BlockPart> tensors,
                                      std::string_view settings,
                                      Waiter waiter) {
  // ndb.h cuts a longer list short, so it must not pass.
  if (tensors.size() >= 16)
    return ValueError("no layer has so many tensors; pass or name one layer");
  absl::StatusOr<Settings> all = ParseSettings(settings);
  if (!all.ok()) return WithContext(all.status(), "cannot read the settings");
  const Layer layer(tensors, QuantizationSettings(*std::move(all)), waiter);
  // A node's attributes and hf_quant_config.json have no `quant_method`.
  const char* implied = layer.HasSetting("K") ? "matmulnbits"
                        : layer.HasSetting("quantization.quant_algo")
                            ? "modelopt"
                            : nullptr;
  if (implied == nullptr && !layer.HasSetting("quant_method")) {
    return ValueError(
        "setting 'quant_method' is missing, so these are not the settings of a "
        "quantized checkpoint");
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      const std::string method,
      layer.Choice({"quant_method"},
                   "awq bitsandbytes compressed-tensors fp8 gptq matmulnbits "
                   "modelopt mxfp4",
                   implied));
  absl::StatusOr<BlockTensor> blocks = ReadByMethod(layer, method);
  if (blocks.ok()) return blocks;
  if (IsPlainLayer(tensors)) {
    return ValueError(
        "the layer is not quantized, so use its tensor 'weight' as it is");
  }
  return WithContext(blocks.status(), "cannot read a layer of " + method);
}

}  // namespace ndbridge::inline v1::internal
