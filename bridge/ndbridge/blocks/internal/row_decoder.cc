#include "ndbridge/blocks/internal/row_decoder.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/element_moves.h"
#include "ndbridge/platform/internal/processor.h"

namespace ndbridge::inline v1::internal {
namespace {

// One row of AWQ's words has the codes of a band for one column.
static_assert(8 * kNibbleRowWords == kBandRows);

// Where a row of a band comes to lie when AWQ's nibbles are transposed. A word
// has its even rows in its low half, and its odd ones in the high half.
int64_t AwqPlace(int64_t row) {
  return (row % 8 / 2 + row % 2 * 4) * kNibbleRowWords + row / 8;
}

}  // namespace

RowDecoder::RowDecoder(const BlockRep& rep, std::vector<int32_t> g_idx)
    : rep_(rep),
      values_(rep.parts[0].tensor.view()),
      bits_(rep.format->transposed ? rep.bits : Info(values_.dtype).bits),
      groups_(rep.Find("scales")->view().size() / rows()),
      window_rows_(std::clamp<int64_t>(
          rep.format->transposed ? kBandRows
                                 : kTileValues / std::max<int64_t>(groups_, 1),
          1, rows())),
      grid_({rep.shape.span()[1]},
            {rep.block_shape.span().empty() ? 1 : rep.block_shape.span()[1]}),
      value_port_(FloatPort::Reading(values_)),
      g_idx_(std::move(g_idx)) {
  g_idx_.resize(BlockCount(std::ssize(g_idx_), kExpandStep) * kExpandStep);
  if (rep.format->transposed) {
    word_groups_.emplace(rep);
  } else {
    scales_.emplace(FloatPort::Reading(rep.Find("scales")->view()));
  }
  if (const Tensor* zeros = rep.Find("zero_points"))
    zeros_.emplace(FloatPort::Reading(zeros->view()));
}

void RowDecoder::Find(const TilePlace& at, DecodeState& state,
                      Codes& codes) const {
  TileBuffers& buffers = state.buffers;
  if (at.row < state.window_begin || at.row >= state.window_end)
    LoadByRow(at.row, state);
  const float* scales = &state.by_row[(at.row - state.window_begin) * groups_];
  const float* zeros = scales + window_rows_ * groups_;
  if (g_idx_.empty()) {
    const int64_t first = grid_.BlockOf(at.column);
    SetScales(grid_, scales + first, zeros + first, at, buffers, codes);
  } else {
    const int64_t count = BlockCount(at.count, kExpandStep) * kExpandStep;
    block_loops_.gather(scales, groups_, &g_idx_[at.column], count,
                        buffers.scales);
    block_loops_.gather(zeros, groups_, &g_idx_[at.column], count,
                        buffers.zeros);
    codes.form = Codes::kEach;
  }
  FindCodes(at, state, codes);
}

bool RowDecoder::PrefersColumns(const TensorView& destination) const {
  return block_loops_.expand_scattered != nullptr && !g_idx_.empty() &&
         rep_.format->family == BlockFamily::kGptq &&
         (bits_ == 4 || bits_ == 8) && rows() % ScatteredRows::kRowStep == 0 &&
         columns() % ScatteredRows::kColumnStep == 0 &&
         groups_ <= INT32_MAX / group_pitch() &&
         Info(destination.dtype).bits <= 32 && destination.HasOrder(Order::kC);
}

absl::Status RowDecoder::DecodeByColumns(const TensorView& destination,
                                         Waiter waiter) const {
  std::vector<int32_t> places = g_idx_;
  for (int32_t& place : places) place *= static_cast<int32_t>(group_pitch());
  const int64_t row_bytes = columns() * Info(destination.dtype).itemsize();
  return ShareTiles(
      rows(), kBandRows, 4 * rep_.size(), waiter,
      [&](int64_t begin, int64_t end, TileBuffers& buffers) {
        DecodeState state = {buffers};
        for (int64_t top = begin; top < end; top += kBandRows) {
          LoadByGroup(top, state);
          block_loops_.expand_scattered(
              {.rows = std::min(kBandRows, end - top),
               .columns = columns(),
               .bits = bits_,
               .words = static_cast<const char*>(values_.data) + 4 * top,
               .word_pitch = 4 * rows(),
               .groups = places.data(),
               .scales = state.by_group.data(),
               .zeros = state.by_group.data() + window_rows_},
              destination.dtype,
              static_cast<char*>(destination.data) + top * row_bytes);
        }
        return absl::OkStatus();
      });
}

void RowDecoder::LoadByRow(int64_t row, DecodeState& state) const {
  const int64_t top = state.window_begin = row - row % window_rows_;
  state.window_end = std::min(top + window_rows_, rows());
  const int64_t room = window_rows_ * groups_;
  // Without zero points, zero is the middle code.
  state.by_row.resize(2 * room + kExpandStep,
                      static_cast<float>(1 << (bits_ - 1)));
  float* floats = state.by_row.data();
  if (!scales_.has_value()) {
    LoadByGroup(top, state);
    loops_.move(4)(
        {reinterpret_cast<char*>(floats), 4 * groups_, 4},
        {reinterpret_cast<char*>(state.by_group.data()), 4, 4 * group_pitch()},
        2 * window_rows_, groups_);
    return;
  }
  const int64_t count = (state.window_end - top) * groups_;
  scales_->ReadInto(top * groups_, count, floats, state.buffers);
  if (zeros_.has_value())
    zeros_->ReadInto(top * groups_, count, floats + room, state.buffers);
}

void RowDecoder::LoadByGroup(int64_t top, DecodeState& state) const {
  state.by_group.resize(groups_ * group_pitch());
  for (int64_t group = 0; word_groups_.has_value() && group < groups_;
       ++group) {
    float* scales = &state.by_group[group * group_pitch()];
    word_groups_->Read(group, top, std::min(kBandRows, rows() - top), scales,
                       scales + window_rows_, state.buffers);
  }
}

void RowDecoder::FindCodes(const TilePlace& at, DecodeState& state,
                           Codes& codes) const {
  TileBuffers& buffers = state.buffers;
  const bool transposed = rep_.format->transposed;
  const char* bytes = transposed ? StreamOfTile(at, state)
                                 : static_cast<const char*>(values_.data);
  const int64_t first = transposed ? 0 : at.row * values_.shape[1] + at.column;
  if (!transposed && !values_.packed) {
    codes.source = Codes::kFloat;
    codes.data = value_port_.Read(first, at.count, buffers.values, buffers);
  } else if (bits_ == 8) {
    loops_.cast(DType::kUInt8, DType::kFloat32)(
        bytes, reinterpret_cast<char*>(buffers.values), at.count, {});
    codes.source = Codes::kFloat;
    codes.data = buffers.values;
  } else if (bits_ == 4) {
    codes.source = Codes::kNibbles;
    codes.data = NibblesOfTile(bytes, first, at.count, buffers);
    codes.table = &table_;
  } else {
    loops_.unpack(bits_, bytes, buffers.codes, first, at.count);
    codes.source = Codes::kSigned;
    codes.data = buffers.codes;
  }
}

// A tile's words lie down a column, each in another cache line, so this
// transposes those of a whole band at once.
const char* RowDecoder::StreamOfTile(const TilePlace& at,
                                     DecodeState& state) const {
  const bool awq = rep_.format->family == BlockFamily::kAwq;
  // The extra cache line spreads the rows over the cache's sets.
  const int64_t pitch = 4 * WordCount(kTileValues, bits_) + 64;
  const bool loads = state.MustLoad(at.row / kBandRows, at.column);
  if (loads)
    state.streams.resize((awq ? kBandRows : window_rows_) * pitch + 64);
  // The transposes are faster into whole cache lines.
  char* streams = state.streams.data();
  streams += (0 - reinterpret_cast<uintptr_t>(streams)) % 64;
  if (loads && awq) TransposeAwq(at, {streams, pitch, 4}, state.buffers);
  if (loads && !awq) TransposeGptq(at, {streams, pitch, 4});
  const auto stream = [&](int64_t row) {
    return streams +
           (awq ? AwqPlace(row % kBandRows) : row % kBandRows) * pitch;
  };
  const auto next = reinterpret_cast<uintptr_t>(stream(at.next_row));
  for (int64_t i = 0; awq && i < at.count / 2; i += 64) PrefetchLine(next + i);
  return stream(at.row);
}

void RowDecoder::TransposeGptq(const TilePlace& at, Plane to) const {
  const int64_t top = at.row - at.row % kBandRows;
  char* words = static_cast<char*>(values_.data) +
                4 * (at.column / 32 * bits_ * rows() + top);
  loops_.move(4)(to, {words, 4, 4 * rows()}, std::min(kBandRows, rows() - top),
                 WordCount(at.count, bits_));
}

// Transposing squares of eight nibbles gives words like GPTQ's.
void RowDecoder::TransposeAwq(const TilePlace& at, Plane to,
                              TileBuffers& buffers) const {
  constexpr int64_t kLine = 4 * kNibbleRowWords;
  constexpr int64_t kColumns = 128;  // At once.
  static_assert(kColumns * kLine <= int64_t{sizeof buffers.bytes});
  const int64_t top = at.row - at.row % kBandRows;
  const int64_t pitch = rows() / 2;
  const int64_t bytes = std::min(kLine, pitch - top / 2);
  const char* from =
      static_cast<const char*>(values_.data) + at.column * pitch + top / 2;
  for (int64_t done = 0; done < at.count; done += kColumns) {
    const int64_t count = std::min(kColumns, at.count - done);
    const int64_t words = BlockCount(count, 8);
    if (bytes == kLine && count % 8 == 0) {
      block_loops_.transpose_nibbles(from + done * pitch, pitch, words,
                                     buffers.bytes);
    } else {
      MoveBytes(bytes, buffers.bytes, kLine, from + done * pitch, pitch, count);
      block_loops_.transpose_nibbles(buffers.bytes, kLine, words,
                                     buffers.bytes);
    }
    loops_.move(4)({to.data + done / 2, to.row, 4},
                   {buffers.bytes, 4, 8 * kLine}, kBandRows, words);
  }
}

}  // namespace ndbridge::inline v1::internal
