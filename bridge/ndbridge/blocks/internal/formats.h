// The table of block formats. Any thread.

#ifndef NDBRIDGE_BLOCKS_INTERNAL_FORMATS_H_
#define NDBRIDGE_BLOCKS_INTERNAL_FORMATS_H_

#include <array>
#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

// The formats of one family have the same parts, and share their code.
enum class BlockFamily : uint8_t {
  kGguf,
  kMx,
  kNvfp4,
  kLinear,
  kGptq,
  kAwq,
  kNf4,  // And bitsandbytes' fp4.
  kGroupedUint,
};

// ggml's layouts. Each has a Layout in simd/gguf_decode-inl.h, or for a lattice
// in simd/gguf_lattice-inl.h.
enum class Gguf : uint8_t {
  kQ40,
  kQ41,
  kQ50,
  kQ51,
  kQ80,
  kQ2K,
  kQ3K,
  kQ4K,
  kQ5K,
  kQ6K,
  kTq1,
  kTq2,
  kIq4Nl,
  kIq4Xs,
  kMxfp4,
  kNvfp4,
  kQ10,
  kIq1S,
  kIq1M,
  kIq2Xxs,
  kIq2Xs,
  kIq2S,
  kIq3Xxs,
  kIq3S,
};

// Whether its values are picked from a grid.
constexpr bool IsLattice(Gguf layout) {
  return layout >= Gguf::kIq1S && layout <= Gguf::kIq3S;
}

struct BlockFormat {
  const char* name;
  BlockFamily family;
  bool encodes;
  int values = 0;  // In one block, along the last axis; 0 if that is left open.
  int bytes = 0;   // Of one of ggml's blocks.
  Gguf gguf = {};
  DType element = {};           // Of MX and nvfp4.
  bool zeros_less_one = false;  // As the first version of GPTQ stores them.
  bool transposed = false;      // The shape is (out_features, in_features).
};

constexpr auto MakeBlockFormats() {
  using enum BlockFamily;
  // clang-format off
  return std::to_array<BlockFormat>({
    {"gguf.q4_0",   kGguf, true,   32,  18, Gguf::kQ40},
    {"gguf.q4_1",   kGguf, true,   32,  20, Gguf::kQ41},
    {"gguf.q5_0",   kGguf, true,   32,  22, Gguf::kQ50},
    {"gguf.q5_1",   kGguf, true,   32,  24, Gguf::kQ51},
    {"gguf.q8_0",   kGguf, true,   32,  34, Gguf::kQ80},
    {"gguf.q2_k",   kGguf, false, 256,  84, Gguf::kQ2K},
    {"gguf.q3_k",   kGguf, false, 256, 110, Gguf::kQ3K},
    {"gguf.q4_k",   kGguf, false, 256, 144, Gguf::kQ4K},
    {"gguf.q5_k",   kGguf, false, 256, 176, Gguf::kQ5K},
    {"gguf.q6_k",   kGguf, false, 256, 210, Gguf::kQ6K},
    {"gguf.tq1_0",  kGguf, true,  256,  54, Gguf::kTq1},
    {"gguf.tq2_0",  kGguf, true,  256,  66, Gguf::kTq2},
    {"gguf.iq4_nl", kGguf, false,  32,  18, Gguf::kIq4Nl},
    {"gguf.iq4_xs", kGguf, false, 256, 136, Gguf::kIq4Xs},
    {"gguf.mxfp4",  kGguf, true,   32,  17, Gguf::kMxfp4},
    {"gguf.nvfp4",  kGguf, false,  64,  36, Gguf::kNvfp4},
    {"gguf.q1_0",   kGguf, false, 128,  18, Gguf::kQ10},
    {"gguf.iq1_s",  kGguf, false, 256,  50, Gguf::kIq1S},
    {"gguf.iq1_m",  kGguf, false, 256,  56, Gguf::kIq1M},
    {"gguf.iq2_xxs",kGguf, false, 256,  66, Gguf::kIq2Xxs},
    {"gguf.iq2_xs", kGguf, false, 256,  74, Gguf::kIq2Xs},
    {"gguf.iq2_s",  kGguf, false, 256,  82, Gguf::kIq2S},
    {"gguf.iq3_xxs",kGguf, false, 256,  98, Gguf::kIq3Xxs},
    {"gguf.iq3_s",  kGguf, false, 256, 110, Gguf::kIq3S},
    {"mxfp4",       kMx,    true,  32, 0, {}, DType::kFloat4E2M1Fn},
    {"mxfp6_e2m3",  kMx,    true,  32, 0, {}, DType::kFloat6E2M3Fn},
    {"mxfp6_e3m2",  kMx,    true,  32, 0, {}, DType::kFloat6E3M2Fn},
    {"mxfp8_e4m3",  kMx,    true,  32, 0, {}, DType::kFloat8E4M3Fn},
    {"mxfp8_e5m2",  kMx,    true,  32, 0, {}, DType::kFloat8E5M2},
    {"nvfp4",       kNvfp4, true,  16, 0, {}, DType::kFloat4E2M1Fn},
    {"linear",      kLinear, true},
    {"gptq",        kGptq,  false,  0, 0, {}, {}, true},
    {"gptq_v2",     kGptq,  false},
    {"awq",         kAwq,   false},
    {"nf4",         kNf4,   true},
    {"fp4",         kNf4,   false},
    {"gptq.t",      kGptq,  false,  0, 0, {}, {}, true,  true},
    {"gptq_v2.t",   kGptq,  false,  0, 0, {}, {}, false, true},
    {"awq.t",       kAwq,   false,  0, 0, {}, {}, false, true},
    {"grouped_uint", kGroupedUint, false},
  });
  // clang-format on
}

inline constexpr auto kBlockFormats = MakeBlockFormats();

// What the codes of bitsandbytes' nf4 stand for.
inline constexpr float kNf4Values[16] = {-1.0F,
                                         -0.6961928009986877F,
                                         -0.5250730514526367F,
                                         -0.39491748809814453F,
                                         -0.28444138169288635F,
                                         -0.18477343022823334F,
                                         -0.09105003625154495F,
                                         0.0F,
                                         0.07958029955625534F,
                                         0.16093020141124725F,
                                         0.24611230194568634F,
                                         0.33791524171829224F,
                                         0.44070982933044434F,
                                         0.5626170039176941F,
                                         0.7229568362236023F,
                                         1.0F};

// The same for its fp4, which is not the E2M1 of other formats.
inline constexpr float kFp4Values[16] = {
    0.0F, 1.0F / 192,  2.0F / 3,  1.0F,  1.0F / 3,  0.5F,  1.0F / 6,  0.25F,
    0.0F, -1.0F / 192, -2.0F / 3, -1.0F, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F};

// The one of those two that `format` has.
constexpr const auto& CodeValuesOf(const BlockFormat& format) {
  return std::string_view(format.name) == "nf4" ? kNf4Values : kFp4Values;
}

// Whether "linear" can be encoded with values of that dtype.
bool CanEncodeLinear(DType dtype);

absl::StatusOr<const BlockFormat*> FindBlockFormat(std::string_view name);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_BLOCKS_INTERNAL_FORMATS_H_
