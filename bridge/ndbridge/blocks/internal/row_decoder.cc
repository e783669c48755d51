#include "ndbridge/blocks/internal/row_decoder.h"

#include <algorithm>
#include <cstdint>

#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/core/internal/errors.h"

namespace ndbridge::inline v1::internal {
namespace {

// Reads the scales as (rows, groups), whichever way they lie.
FloatPort ScalesByRow(const BlockRep& rep) {
  TensorView view = rep.Find("scales")->view();
  const int64_t shape[] = {view.shape[1], view.shape[0]};
  const int64_t strides[] = {view.byte_strides[1], view.byte_strides[0]};
  if (rep.format->transposed) {
    view.shape = shape;
    view.byte_strides = strides;
  }
  return FloatPort::Reading(view);
}

// Where AWQ puts the code of an output feature within its word.
int AwqShift(int64_t feature) {
  return static_cast<int>(feature % 8 / 2 * 4 + feature % 2 * 16);
}

}  // namespace

RowDecoder::RowDecoder(const BlockRep& rep)
    : rep_(rep),
      values_(rep.parts[0].tensor.view()),
      bits_(rep.format->transposed ? rep.bits : Info(values_.dtype).bits),
      groups_(rep.Find("scales")->view().size() / rep.shape.span()[0]),
      grid_({rep.shape.span()[1]},
            {rep.block_shape.span().empty() ? 1 : rep.block_shape.span()[1]}),
      value_port_(FloatPort::Reading(values_)),
      scales_(ScalesByRow(rep)) {
  if (const Tensor* zeros = rep.Find("qzeros")) word_zeros_ = &zeros->view();
  if (const Tensor* zeros = rep.Find("zero_points"))
    zeros_.emplace(FloatPort::Reading(zeros->view()));
}

absl::Status RowDecoder::ReadGroups() {
  const Tensor* g_idx = rep_.Find("g_idx");
  if (g_idx == nullptr) return absl::OkStatus();
  g_idx_.resize(BlockCount(columns(), kExpandStep) * kExpandStep);
  for (int64_t column = 0; column < columns(); ++column) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const int64_t group, GroupOfRow(g_idx->view(), column,
                                        std::min<int64_t>(groups_, INT32_MAX)));
    g_idx_[column] = static_cast<int32_t>(group);
  }
  return absl::OkStatus();
}

absl::Status RowDecoder::Find(const TilePlace& at, DecodeState& state,
                              Codes& codes) const {
  TileBuffers& buffers = state.buffers;
  const float* scales = GroupsOfRow(at.row, state);
  const float* zeros = scales + groups_;
  if (g_idx_.empty()) {
    const int64_t group = grid_.block();
    const int64_t step =
        group % kScaleStep == 0 || group == columns() ? kScaleStep : 1;
    const int64_t first = grid_.ScaleOf(0, at.column);
    grid_.Spread(scales + first, at.column, at.count, step, buffers.scales);
    grid_.Spread(zeros + first, at.column, at.count, step, buffers.zeros);
    codes.form = step == 1 ? Codes::kEach : Codes::kZeroFirst;
  } else {
    const int64_t count = BlockCount(at.count, kExpandStep) * kExpandStep;
    block_loops_.gather(scales, groups_, &g_idx_[at.column], count,
                        buffers.scales);
    block_loops_.gather(zeros, groups_, &g_idx_[at.column], count,
                        buffers.zeros);
    codes.form = Codes::kEach;
  }
  FindCodes(at, state, codes);
  return absl::OkStatus();
}

const float* RowDecoder::GroupsOfRow(int64_t row, DecodeState& state) const {
  state.groups.resize(shares_scales() ? kBandRows : 1);
  DecodeState::Groups& kept =
      state.groups[shares_scales() ? row % kBandRows : 0];
  if (kept.row == row) return kept.floats.data();
  // Without zero points, zero is the middle code.
  kept.floats.resize(2 * groups_ + kExpandStep,
                     static_cast<float>(1 << (bits_ - 1)));
  kept.row = row;
  const auto load = [&](const FloatPort& port, float* floats) {
    for (int64_t i = 0; i < groups_; i += kTileValues) {
      const int64_t count = std::min(kTileValues, groups_ - i);
      const float* read =
          port.Read(row * groups_ + i, count, floats + i, state.buffers);
      if (read != floats + i) std::copy_n(read, count, floats + i);
    }
  };
  float* scales = kept.floats.data();
  load(scales_, scales);
  if (zeros_.has_value()) load(*zeros_, scales + groups_);
  if (word_zeros_ != nullptr) LoadWordZeros(row, scales + groups_);
  return scales;
}

void RowDecoder::LoadWordZeros(int64_t row, float* zeros) const {
  const bool less_one = rep_.format->zeros_less_one;
  const uint32_t ones = less_one ? OnesTaken(bits_) : 0;
  const uint32_t one = less_one && bits_ == 3 ? 1 : 0;
  const int shift = rep_.format->family == BlockFamily::kAwq
                        ? AwqShift(row)
                        : static_cast<int>(row * bits_ % 32);
  const int64_t across = word_zeros_->shape[1];
  const uint32_t* words =
      static_cast<const uint32_t*>(word_zeros_->data) + row * bits_ / 32;
  for (int64_t group = 0; group < groups_; ++group) {
    uint32_t code = (words[group * across] + ones) >> shift;
    if (shift + bits_ > 32) code |= words[group * across + 1] << (32 - shift);
    zeros[group] = static_cast<float>((code + one) & ((1U << bits_) - 1));
  }
}

// A tile's words lie down a column, each in another cache line, so this
// transposes those of a whole band at once.
const char* RowDecoder::WordsOfTile(const TilePlace& at,
                                    DecodeState& state) const {
  const bool awq = rep_.format->family == BlockFamily::kAwq;
  const int64_t column = awq ? at.row / 8 : at.row;
  const int64_t band = at.row / kBandRows;
  const int64_t width = awq ? kBandRows / 8 : kBandRows;
  const int64_t count = awq ? at.count : WordCount(at.count, bits_);
  const int64_t step =
      count + 16;  // So that the rows use different cache sets.
  if (state.MustLoad(band, at.column)) {
    const int64_t across = values_.shape[1];
    const int64_t top = awq ? at.column : at.column / 32 * bits_;
    const int64_t used = std::min(width, across - band * width);
    const int32_t* from =
        static_cast<const int32_t*>(values_.data) + top * across + band * width;
    state.words.resize(width * step);
    int32_t* to = state.words.data();
    for (int64_t i = 0; i < count; ++i, ++to) {
      for (int64_t k = 0; k < used; ++k) to[k * step] = from[i * across + k];
    }
  }
  return reinterpret_cast<char*>(&state.words[(column - band * width) * step]);
}

void RowDecoder::FindCodes(const TilePlace& at, DecodeState& state,
                           Codes& codes) const {
  TileBuffers& buffers = state.buffers;
  const Loops& loops = ActiveLoops();
  const BlockFamily family = rep_.format->family;
  const char* bytes = rep_.format->transposed
                          ? WordsOfTile(at, state)
                          : static_cast<const char*>(values_.data);
  int64_t first = 0;
  codes.source = Codes::kFloat;
  codes.data = buffers.values;
  if (family == BlockFamily::kAwq) {
    block_loops_.unpack_gptq(bytes, 0, AwqShift(at.row), bits_, at.count,
                             buffers.values);
    return;
  }
  if (family == BlockFamily::kGptq) {
    if (bits_ == 8) {
      loops.cast(DType::kUInt8, DType::kFloat32)(
          bytes, reinterpret_cast<char*>(buffers.values), at.count, {});
      return;
    }
  } else {
    first = at.row * values_.shape[1] + at.column;
    if (!values_.packed) {
      codes.data = value_port_.Read(first, at.count, buffers.values, buffers);
      return;
    }
  }
  loops.unpack(bits_, bytes, buffers.codes, first, at.count);
  codes.source = Codes::kSigned;
  codes.data = buffers.codes;
}

}  // namespace ndbridge::inline v1::internal
