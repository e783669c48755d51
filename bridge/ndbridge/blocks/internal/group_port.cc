#include "ndbridge/blocks/internal/group_port.h"

#include <cstdint>
#include <utility>

#include "ndbridge/blocks/internal/block_loops.h"
#include "ndbridge/convert/internal/loops.h"

namespace ndbridge::inline v1::internal {
namespace {

// What the first version of GPTQ has taken off a word of zero points.
//
// A zero point of 0 does not wrap within its field. GPTQModel takes the ones
// off a whole word, so it borrows from the next column, and adding this repays
// that. AutoGPTQ sets all the word's higher bits, which no reader can undo.
// Only GPTQModel's codes of 3 bits wrap one by one, so those are left to the
// caller.
constexpr uint32_t OnesTaken(int bits) {
  return bits == 3 ? 0 : ~uint32_t{0} / ((1U << bits) - 1);
}

}  // namespace

GroupPort::GroupPort(const BlockRep& rep)
    : rep_(rep),
      zeros_(rep.Find("qzeros")->view()),
      scales_(FloatPort::Reading(rep.Find("scales")->view())),
      features_(rep.Find("scales")->view().shape[1]),
      widen_(ActiveLoops().cast(DType::kUInt8, DType::kFloat32)) {}

void GroupPort::Read(int64_t group, int64_t first, int64_t count, float* scales,
                     float* zeros, TileBuffers& buffers) const {
  scales_.ReadInto(group * features_ + first, count, scales, buffers);
  const int bits = rep_.bits;
  const bool less_one = rep_.format->zeros_less_one;
  const uint32_t ones = less_one ? OnesTaken(bits) : 0;
  const uint32_t* stored = static_cast<const uint32_t*>(zeros_.data) +
                           group * zeros_.shape[1] + first / 32 * bits;
  auto* words = reinterpret_cast<uint32_t*>(buffers.words[0]);
  const int64_t word_count = WordCount(count, bits);
  for (int64_t i = 0; i < word_count; ++i) words[i] = stored[i] + ones;
  const char* codes = reinterpret_cast<char*>(words);
  if (rep_.format->family == BlockFamily::kAwq) {
    ActiveBlockLoops().unpack_awq(std::exchange(codes, buffers.codes),
                                  word_count, buffers.codes);
  } else if (bits != 8) {
    ActiveLoops().unpack(bits, std::exchange(codes, buffers.codes),
                         buffers.codes, 0, count);
  }
  for (int64_t i = 0; less_one && bits == 3 && i < count; ++i)
    buffers.codes[i] = static_cast<char>((buffers.codes[i] + 1) & 7);
  widen_(codes, reinterpret_cast<char*>(zeros), count, {});
}

}  // namespace ndbridge::inline v1::internal
