// Reads a layer that the compressed-tensors package has saved.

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

#include "ndbridge/blocks/internal/checkpoints/layer.h"
#include "ndbridge/core/views.h"

namespace ndbridge::inline v1::internal {
namespace {

// What one of the `config_groups` says of its weights.
struct WeightScheme {
  auto operator<=>(const WeightScheme&) const = default;

  std::string format;
  bool floats = false;
  int64_t bits = 0;
  bool symmetric = true;
  bool reordered = false;
  // What shares a scale. 0 stands for the whole axis.
  int64_t rows = 1;
  int64_t columns = 0;
};

absl::Status ReadStrategy(const Layer& layer, const std::string& weights,
                          WeightScheme& scheme) {
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t size,
                            layer.Integer({weights + "group_size"}, -1, "0"));
  const char* implied = size > 0 ? "group" : size < 0 ? "channel" : "tensor";
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string strategy,
                            layer.Choice({weights + "strategy"},
                                         size > 0 ? "group tensor_group"
                                         : scheme.format == "pack-quantized"
                                             ? "tensor channel group"
                                             : "tensor channel group block",
                                         implied));
  if (strategy == "block") {
    NDBRIDGE_ASSIGN_OR_RETURN(scheme.rows,
                              layer.Integer({weights + "block_structure.0"}));
    NDBRIDGE_ASSIGN_OR_RETURN(scheme.columns,
                              layer.Integer({weights + "block_structure.1"}));
  } else if (strategy.ends_with("group")) {
    NDBRIDGE_ASSIGN_OR_RETURN(scheme.columns,
                              layer.Integer({weights + "group_size"}));
  } else if (strategy == "tensor") {
    scheme.rows = 0;
  }
  return absl::OkStatus();
}

absl::StatusOr<WeightScheme> ReadScheme(const Layer& layer,
                                        const std::string& group) {
  WeightScheme scheme;
  NDBRIDGE_ASSIGN_OR_RETURN(
      scheme.format,
      layer.Choice(
          {layer.HasSetting(group + ".format") ? group + ".format" : "format"},
          "pack-quantized nvfp4-pack-quantized mxfp4-pack-quantized "
          "mxfp8-quantized int-quantized float-quantized naive-quantized"));
  const std::string weights = group + ".weights.";
  const bool packed = scheme.format == "pack-quantized";
  const bool fp4 = scheme.format.ends_with("fp4-pack-quantized");
  const bool microscaled = fp4 || scheme.format == "mxfp8-quantized";
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string type,
                            layer.Choice({weights + "type"},
                                         packed        ? "int"
                                         : microscaled ? "float"
                                                       : "int float",
                                         "int"));
  scheme.floats = type == "float";
  // Releases of compressed-tensors pack 3, 5, 6 and 7 bits in different ways.
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string bits,
                            layer.Choice({weights + "num_bits"},
                                         packed          ? "2 4 8"
                                         : fp4           ? "4"
                                         : scheme.floats ? "8"
                                                         : "1 2 3 4 5 6 7 8",
                                         "8"));
  scheme.bits = bits[0] - '0';
  NDBRIDGE_ASSIGN_OR_RETURN(
      const std::string symmetric,
      layer.Choice({weights + "symmetric"},
                   scheme.floats ? "true" : "true false", "true"));
  scheme.symmetric = symmetric == "true";
  NDBRIDGE_RETURN_IF_ERROR(
      layer.Choice({weights + "dynamic"}, "false", "false").status());
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string order,
                            layer.Choice({weights + "actorder"},
                                         packed ? "false weight static true "
                                                  "group dynamic"
                                                : "false weight static",
                                         "false"));
  scheme.reordered = order == "true" || order == "group" || order == "dynamic";
  NDBRIDGE_RETURN_IF_ERROR(ReadStrategy(layer, weights, scheme));
  if (const int64_t size = scheme.format.starts_with("nv") ? 16 : 32;
      microscaled && (scheme.rows != 1 || scheme.columns != size)) {
    return ValueError("setting '", weights, "group_size' must be ", size,
                      " for ", scheme.format);
  }
  return scheme;
}

// Early releases saved the zero points of symmetric weights too, but never
// packed them.
absl::Status CheckSymmetric(const Layer& layer) {
  const Tensor zeros = layer.Find("weight_zero_point");
  if (!zeros) return absl::OkStatus();
  NDBRIDGE_ASSIGN_OR_RETURN(const auto all, layer.Elements<float>(zeros));
  if (!kWordDTypes.contains(zeros.view().dtype) &&
      std::ranges::count(all, 0.0F) == std::ssize(all)) {
    return absl::OkStatus();
  }
  return ValueError(
      "the weights are 'symmetric', but tensor 'weight_zero_point' is not 0");
}

// Zero points are packed down each column of words, or else are plain signed
// bytes. Returns them as unsigned bytes, in the shape `grid`.
absl::StatusOr<Tensor> UnsignedZeros(const Layer& layer, int bits,
                                     const std::vector<int64_t>& grid) {
  const Tensor given = layer.Find("weight_zero_point");
  const bool packed = given && given.view().dtype != DType::kInt8;
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor stored,
      packed ? layer.Fit("weight_zero_point", kWordDTypes,
                         {WordCount(grid[0], bits), grid[1]})
             : layer.Fit("weight_zero_point", {DType::kInt8}, grid));
  NDBRIDGE_ASSIGN_OR_RETURN(const auto items, layer.Elements<int64_t>(stored));
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor result,
                            Tensor::Allocate(DType::kUInt8, grid));
  auto* zeros = static_cast<uint8_t*>(result.view().data);
  const int64_t groups = grid[1];
  for (int64_t row = 0; groups != 0 && row < grid[0]; ++row) {
    const int64_t* from = &items[(packed ? row * bits / 32 : row) * groups];
    for (int64_t i = 0; i < groups; ++i) {
      *zeros++ = static_cast<uint8_t>(packed ? from[i] >> (row * bits % 32) &
                                                   ((1 << bits) - 1)
                                             : from[i] + (1 << (bits - 1)));
    }
  }
  return layer.Beside(result, stored);
}

// A `g_idx` of -1 throughout is one that was never set.
absl::StatusOr<Tensor> ActivationOrder(const Layer& layer,
                                       const WeightScheme& scheme) {
  if (!scheme.reordered && !layer.Find("weight_g_idx")) return Tensor();
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor g_idx,
                            layer.Get("weight_g_idx", kIndexDTypes));
  NDBRIDGE_ASSIGN_OR_RETURN(const auto all, layer.Elements<int64_t>(g_idx));
  return std::ranges::count(all, -1) == std::ssize(all) ? Tensor() : g_idx;
}

absl::StatusOr<BlockTensor> ReadPackedIntegers(const Layer& layer,
                                               const WeightScheme& scheme) {
  NDBRIDGE_RETURN_IF_ERROR(
      layer.AllowTensors("weight_packed weight_scale weight_shape "
                         "weight_zero_point weight_g_idx"));
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor lengths,
                            layer.Fit("weight_shape", kIndexDTypes, {2}));
  NDBRIDGE_ASSIGN_OR_RETURN(const auto shape, layer.Elements<int64_t>(lengths));
  if (std::min(shape[0], shape[1]) < 0 ||
      std::max(shape[0], shape[1]) > INT32_MAX) {
    return ValueError("tensor 'weight_shape' holds an impossible length");
  }
  const int bits = static_cast<int>(scheme.bits);
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor values,
                            layer.Fit("weight_packed", kWordDTypes,
                                      {shape[0], WordCount(shape[1], bits)}));
  NDBRIDGE_ASSIGN_OR_RETURN(values, CodesIn(values, bits));
  const int64_t group =
      scheme.columns != 0 ? scheme.columns : std::max<int64_t>(shape[1], 1);
  const int64_t groups = BlockCount(shape[1], group);
  const std::vector<int64_t> grid = {scheme.rows != 0 ? shape[0] : 1, groups};
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor scales,
                            layer.Fit("weight_scale", kScaleDTypes, grid));
  NDBRIDGE_ASSIGN_OR_RETURN(scales, BroadcastTo(scales, {shape[0], groups}));
  Tensor zeros;
  if (!scheme.symmetric) {
    NDBRIDGE_ASSIGN_OR_RETURN(zeros, UnsignedZeros(layer, bits, grid));
    NDBRIDGE_ASSIGN_OR_RETURN(zeros, BroadcastTo(zeros, {shape[0], groups}));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor g_idx, ActivationOrder(layer, scheme));
  return layer.Make("grouped_uint", shape,
                    {{"values", values},
                     {"scales", scales},
                     {"zero_points", zeros},
                     {"g_idx", g_idx}},
                    {1, group});
}

absl::StatusOr<BlockTensor> ReadByScheme(const Layer& layer,
                                         const WeightScheme& scheme) {
  if (scheme.symmetric) NDBRIDGE_RETURN_IF_ERROR(CheckSymmetric(layer));
  if (scheme.format == "pack-quantized")
    return ReadPackedIntegers(layer, scheme);
  const BlockPart scales = {"scales", layer.Find("weight_scale")};
  if (scheme.format == "nvfp4-pack-quantized") {
    NDBRIDGE_RETURN_IF_ERROR(layer.AllowTensors(
        "weight_packed weight_scale weight_global_scale weight_zero_point"));
    NDBRIDGE_ASSIGN_OR_RETURN(const Tensor global,
                              layer.Get("weight_global_scale", kScaleDTypes));
    return layer.MakeMicroscaled("nvfp4", "weight_packed",
                                 {scales, {"global_divisor", global}});
  }
  if (scheme.format == "mxfp4-pack-quantized") {
    NDBRIDGE_RETURN_IF_ERROR(
        layer.AllowTensors("weight_packed weight_scale weight_zero_point"));
    return layer.MakeMicroscaled("mxfp4", "weight_packed", {scales});
  }
  NDBRIDGE_RETURN_IF_ERROR(
      layer.AllowTensors("weight weight_scale weight_zero_point"));
  if (scheme.format == "mxfp8-quantized")
    return layer.MakeMicroscaled("mxfp8_e4m3", "weight", {scales});
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor values,
      layer.Get("weight", {scheme.floats ? DType::kFloat8E4M3Fn : DType::kInt8},
                2));
  Tensor zeros;
  if (!scheme.symmetric) {
    NDBRIDGE_ASSIGN_OR_RETURN(zeros,
                              layer.Get("weight_zero_point", {DType::kInt8}));
  }
  return layer.MakeLinear(values, scales.tensor, zeros, scheme.rows,
                          scheme.columns);
}

}  // namespace

absl::StatusOr<BlockTensor> ReadCompressedTensors(const Layer& layer) {
  // A `transform_config` is refused, since its layers also rotate their inputs.
  NDBRIDGE_RETURN_IF_ERROR(layer.AllowSettings(
      "format sparsity_config.format config_groups.*.format "
      "config_groups.*.weights.type config_groups.*.weights.num_bits "
      "config_groups.*.weights.symmetric config_groups.*.weights.dynamic "
      "config_groups.*.weights.actorder config_groups.*.weights.strategy "
      "config_groups.*.weights.group_size "
      "config_groups.*.weights.block_structure.0 "
      "config_groups.*.weights.block_structure.1",
      "ignore version quantization_status global_compression_ratio "
      "kv_cache_scheme sparsity_config.targets sparsity_config.ignore "
      "sparsity_config.global_sparsity sparsity_config.sparsity_structure "
      "sparsity_config.registry_requires_subclass config_groups.*.targets "
      "config_groups.*.input_activations config_groups.*.output_activations "
      "config_groups.*.weights.observer "
      "config_groups.*.weights.observer_kwargs "
      "config_groups.*.weights.scale_dtype config_groups.*.weights.zp_dtype"));
  NDBRIDGE_RETURN_IF_ERROR(
      layer.Choice({"sparsity_config.format"}, "dense", "dense").status());
  std::set<std::string> groups;
  for (const auto& [key, value] : layer.settings()) {
    const size_t end = key.rfind(".weights.");
    if (key.starts_with("config_groups.") && end != std::string::npos)
      groups.insert(key.substr(0, end));
  }
  if (groups.empty())
    return ValueError("setting 'config_groups' quantizes no weights");
  std::map<WeightScheme, std::string> schemes;
  for (const std::string& group : groups) {
    NDBRIDGE_ASSIGN_OR_RETURN(WeightScheme scheme, ReadScheme(layer, group));
    schemes.emplace(std::move(scheme), group);
  }
  return ReadByAnyScheme(schemes, [&](const WeightScheme& scheme) {
    return ReadByScheme(layer, scheme);
  });
}

}  // namespace ndbridge::inline v1::internal
