// Decoding. A family's decoder finds the codes and scales of one tile, and a
// loop multiplies them out.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ndbridge/blocks/internal/block_loops.h"
#include "ndbridge/blocks/internal/codec.h"
#include "ndbridge/blocks/internal/decoder.h"
#include "ndbridge/blocks/internal/group_port.h"
#include "ndbridge/blocks/internal/parts.h"
#include "ndbridge/blocks/internal/row_decoder.h"
#include "ndbridge/blocks/internal/scale_grid.h"
#include "ndbridge/blocks/internal/tiles.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/convert/internal/copy.h"
#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/overlap.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/platform/internal/float_mode.h"

namespace ndbridge::inline v1::internal {
namespace {

const char* BytesOfPart(const BlockRep& rep, const char* name) {
  return static_cast<const char*>(rep.Find(name)->view().data);
}

class GgufDecoder {
 public:
  explicit GgufDecoder(const BlockRep& rep)
      : format_(*rep.format),
        shift_(std::countr_zero(static_cast<uint32_t>(format_.values))),
        size_(rep.size()),
        blocks_(BytesOfPart(rep, "blocks")),
        unpack_(ActiveBlockLoops().gguf(format_.gguf).unpack) {}

  int64_t columns() const { return size_; }
  int64_t band_rows() const { return 1; }
  bool takes_long_tiles() const { return true; }

  void Find(const TilePlace& at, DecodeState& state, Codes& codes) const {
    TileBuffers& buffers = state.buffers;
    codes.data = buffers.codes;
    codes.form = unpack_(blocks_ + (at.first >> shift_) * format_.bytes,
                         at.count >> shift_, buffers.codes, buffers.scales,
                         buffers.zeros);
  }

 private:
  const BlockFormat& format_;
  int shift_;  // A block has a power of two of values, and dividing is slow.
  int64_t size_;
  const char* blocks_;
  GgufLoops::Unpack unpack_;
};

// How to apply nvfp4's global scale or divisor, if there is one. The result
// points to `global`, which gets its value.
Conversion ReadGlobalScale(const BlockRep& rep, float& global) {
  static constexpr int32_t kZeroPoint = 0;
  const Tensor* factor = rep.Find("global_scale");
  const Tensor* part = factor != nullptr ? factor : rep.Find("global_divisor");
  if (part == nullptr) return {};
  global = OnlyFloat(part->view());
  return {.scales = &global,
          .zero_points = &kZeroPoint,
          .dequantize = factor != nullptr};
}

// The formats that are values with a grid of scales: MX, nvfp4, linear and nf4.
class GridDecoder {
 public:
  explicit GridDecoder(const BlockRep& rep)
      : nf4_(rep.format->family == BlockFamily::kNf4),
        grid_(GridOf(rep)),
        view_(rep.Find("values")->view()),
        values_(FloatPort::Reading(view_)),
        scale_view_(rep.Find(nf4_ ? "absmax" : "scales")->view()),
        scales_(
            FloatPort::Reading(scale_view_, ReadGlobalScale(rep, global_))) {
    if (const Tensor* zeros = rep.Find("zero_points"))
      zeros_.emplace(FloatPort::Reading(zeros->view()));
    const DTypeInfo& info = Info(view_.dtype);
    const bool only_scales = !zeros_.has_value() && SharesInSteps(grid_);
    if (nf4_) {
      source_ = Codes::kNf4;
      table_ = CodeTable(CodeValuesOf(*rep.format));
    } else if (info.bits == 4 &&
               (view_.packed || info.kind == DTypeKind::kFloat)) {
      source_ = Codes::kNibbles;
      table_ = TableOf(view_.dtype);
    } else if (info.bits > 4 && info.storage != DType::kInt8) {
      source_ =
          only_scales ? block_loops_.source_of(view_.dtype) : Codes::kFloat;
    }
    may_be_exact_ = only_scales && scale_view_.dtype == DType::kFloat8E8M0Fnu &&
                    (source_ == Codes::kNibbles || source_ >= Codes::kE4M3);
  }

  int64_t columns() const { return grid_.columns(); }
  int64_t band_rows() const { return grid_.shares_scales() ? kBandRows : 1; }
  bool takes_long_tiles() const {
    return SharesByShift(grid_) && source_ != Codes::kFloat;
  }

  void Find(const TilePlace& at, DecodeState& state, Codes& codes) const {
    TileBuffers& buffers = state.buffers;
    const int64_t scale = grid_.ScaleOf(at.row, at.column);
    if (state.MustLoad(scale, at.column)) {
      if (scale < state.window_begin ||
          scale + grid_.ScalesAt(at.column, at.count) > state.window_end) {
        LoadWindow(scale, state);
      }
      const int64_t place = scale - state.window_begin;
      SetScales(grid_, buffers.window[0] + place,
                zeros_.has_value() ? buffers.window[1] + place : nullptr, at,
                buffers, codes);
      if (state.window_is_exact) codes.form = Codes::kExact;
    }
    codes.source = source_;
    codes.data = FindCodes(at, buffers);
    codes.table = &table_;
  }

 private:
  // Converts the scales from number `first` on. Doing so for each tile would
  // take a third of the time.
  void LoadWindow(int64_t first, DecodeState& state) const {
    TileBuffers& buffers = state.buffers;
    const int64_t count = std::min(kTileValues, scale_view_.size() - first);
    state.window_begin = first;
    state.window_end = first + count;
    scales_.ReadInto(first, count, buffers.window[0], buffers);
    if (zeros_.has_value())
      zeros_->ReadInto(first, count, buffers.window[1], buffers);
    state.window_is_exact = may_be_exact_ && LosesNoBit(first, count);
  }

  // A power of two keeps the few bits of a code, unless it moves them below
  // bfloat16's smallest number, 2^-133. The smallest code is e5m2's 2^-16, and
  // those of fewer than 8 bits are safe under the smallest scale, 2^-127.
  bool LosesNoBit(int64_t first, int64_t count) const {
    if (Info(view_.dtype).bits < 8) return true;
    const uint8_t* codes =
        static_cast<const uint8_t*>(scale_view_.data) + first;
    uint8_t least = UINT8_MAX;
    for (int64_t i = 0; i < count; ++i) least = std::min(least, codes[i]);
    return least - 127 - 16 >= -133;
  }

  // The result may be read up to the next multiple of kExpandStep.
  const void* FindCodes(const TilePlace& at, TileBuffers& buffers) const {
    if (source_ == Codes::kFloat)
      return values_.Read(at.first, at.count, buffers.values, buffers);
    const char* data = static_cast<const char*>(view_.data);
    if (nf4_ || (source_ == Codes::kNibbles && view_.packed))
      return NibblesOfTile(data, at.first, at.count, buffers);
    const Loops& loops = ActiveLoops();
    const DTypeInfo& info = Info(view_.dtype);
    const char* codes = buffers.codes;
    if (source_ == Codes::kNibbles) {
      loops.pack(4, data + at.first, buffers.codes, 0, at.count);
    } else if (view_.packed) {
      loops.unpack(info.bits, data, buffers.codes, at.first, at.count);
    } else if (at.count % kExpandStep == 0) {
      codes = data + at.first;
    } else {
      std::memcpy(buffers.codes, data + at.first, at.count);
    }
    if (source_ != Codes::kSigned || info.bits == 8) return codes;
    static_assert(sizeof buffers.values >= kLongTileValues);
    auto* wide = reinterpret_cast<char*>(buffers.values);
    loops.widen(info.kind == DTypeKind::kSigned)(codes, wide, at.count,
                                                 {.bits = info.bits});
    return wide;
  }

  const BlockLoops& block_loops_ = ActiveBlockLoops();
  bool nf4_;
  ScaleGrid grid_;
  const TensorView& view_;
  FloatPort values_;
  const TensorView& scale_view_;
  float global_ = 1;  // `scales_` points to it.
  FloatPort scales_;
  std::optional<FloatPort> zeros_;
  Codes::Source source_ = Codes::kSigned;
  bool may_be_exact_;
  CodeTable table_;
};

// GPTQ and AWQ: each group of rows has a scale and a zero for every column.
class GroupDecoder {
 public:
  GroupDecoder(const BlockRep& rep, std::vector<int32_t> g_idx)
      : rep_(rep),
        awq_(rep.format->family == BlockFamily::kAwq),
        g_idx_(std::move(g_idx)),
        weights_(BytesOfPart(rep, "qweight")),
        groups_(rep) {}

  int64_t columns() const { return rep_.shape.span()[1]; }
  int64_t band_rows() const { return kBandRows; }

  // Where `g_idx` scatters the groups, lists the rows group by group, so that
  // each group's scales need not be loaded again for every row.
  std::vector<int64_t> RowOrder() const {
    std::vector<int64_t> order(g_idx_.size());
    if (order.empty()) return order;
    std::vector<int64_t> starts(groups_.size() + 1);
    for (const int32_t group : g_idx_) ++starts[group + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (int64_t row = 0; row < std::ssize(order); ++row)
      order[starts[g_idx_[row]]++] = row;
    return order;
  }

  void Find(const TilePlace& at, DecodeState& state, Codes& codes) const {
    TileBuffers& buffers = state.buffers;
    const int64_t group =
        g_idx_.empty() ? at.row / rep_.block_shape.span()[0] : g_idx_[at.row];
    if (state.MustLoad(group, at.column)) {
      groups_.Read(group, at.column, at.count, buffers.scales, buffers.zeros,
                   buffers);
    }
    codes.form = Codes::kEach;
    if (awq_) {
      block_loops_.unpack_awq(weights_ + at.first / 2, at.count / 8,
                              buffers.codes);
      codes.data = buffers.codes;
      return;
    }
    const char* words = WordsAt(at.row, at.column);
    codes.shift = static_cast<int>(at.row * rep_.bits % 32);
    codes.bits = rep_.bits;
    if (codes.shift + codes.bits <= 32 && at.count % kExpandStep == 0) {
      codes.source = Codes::kField;
      codes.data = words;
      codes.next_data = WordsAt(at.next_row, at.column);
    } else {
      block_loops_.unpack_gptq(words, 4 * columns(), codes.shift, codes.bits,
                               at.count, buffers.values);
      codes.source = Codes::kFloat;
      codes.data = buffers.values;
    }
  }

 private:
  // Down each column, GPTQ's codes are one stream of bits.
  const char* WordsAt(int64_t row, int64_t column) const {
    return weights_ + 4 * (row * rep_.bits / 32 * columns() + column);
  }

  const BlockLoops& block_loops_ = ActiveBlockLoops();
  const BlockRep& rep_;
  bool awq_;
  std::vector<int32_t> g_idx_;  // Empty if there is none.
  const char* weights_;
  GroupPort groups_;
};

// Multiplies tiles out into the destination.
class TileWriter {
 public:
  explicit TileWriter(const TensorView& destination)
      : port_(FloatPort::Writing(destination)),
        dtype_(destination.dtype),
        itemsize_(Info(dtype_).itemsize()) {}

  // Whether whole steps go straight to the destination.
  bool needs_no_buffer() const {
    return port_.At(0) != nullptr && itemsize_ <= 4;
  }

  // `next` is the index of the value that will be written after these.
  void Write(const Codes& codes, const TilePlace& at, int64_t next,
             TileBuffers& buffers) const {
    if (needs_no_buffer() && at.count % kExpandStep == 0) {
      block_loops_.expand(codes, at.count, dtype_, port_.At(at.first),
                          (next - at.first) * itemsize_);
      return;
    }
    block_loops_.expand(codes, BlockCount(at.count, kExpandStep) * kExpandStep,
                        DType::kFloat32,
                        reinterpret_cast<char*>(buffers.loaded), /*ahead=*/0);
    port_.Write(at.first, at.count, buffers.loaded, buffers);
  }

 private:
  const BlockLoops& block_loops_ = ActiveBlockLoops();
  FloatPort port_;
  DType dtype_;
  int64_t itemsize_;
};

template <class Decoder>
absl::Status DecodeTiles(const TensorView& destination, const BlockRep& rep,
                         const Decoder& decoder, Waiter waiter) {
  const TileWriter writer(destination);
  const int64_t columns = decoder.columns();
  const int64_t rows = rep.size() / columns;
  std::vector<int64_t> order;
  if constexpr (requires { decoder.RowOrder(); }) order = decoder.RowOrder();
  const auto row_at = [&](int64_t k) { return order.empty() ? k : order[k]; };
  const int64_t band = decoder.band_rows();
  int64_t width = kTileValues;
  if constexpr (requires { decoder.takes_long_tiles(); }) {
    if (decoder.takes_long_tiles() && writer.needs_no_buffer() && band == 1 &&
        columns % kExpandStep == 0) {
      width = kLongTileValues;
    }
  }
  const int64_t across = BlockCount(columns, width);
  return ShareTiles(
      BlockCount(rows, band) * across, 1, 4 * rep.size(), waiter,
      [&](int64_t begin, int64_t end, TileBuffers& buffers) -> absl::Status {
        DecodeState state = {buffers};
        // The offsets start as zeros.
        Codes codes = {.scales = buffers.scales, .offsets = buffers.zeros};
        int64_t top = begin / across * band;
        int64_t column = begin % across * width;
        for (int64_t i = begin; i < end; ++i) {
          const int64_t count = std::min(width, columns - column);
          const int64_t bottom = std::min(rows, top + band);
          for (int64_t k = top; k < bottom; ++k) {
            const int64_t row = row_at(k);
            const TilePlace at = {row, column, count, row * columns + column,
                                  row_at(std::min(k + 1, bottom - 1))};
            decoder.Find(at, state, codes);
            const int64_t next = k + 1 < bottom ? at.next_row * columns + column
                                                : at.first + kTileValues;
            writer.Write(codes, at, next, buffers);
          }
          column += count;
          if (column == columns) {
            column = 0;
            top = bottom;
          }
        }
        return absl::OkStatus();
      });
}

absl::Status DecodeFamily(const TensorView& destination, const BlockRep& rep,
                          Waiter waiter) {
  const DefaultFloatMode float_mode;
  const BlockFamily family = rep.format->family;
  if (family == BlockFamily::kGguf)
    return DecodeTiles(destination, rep, GgufDecoder(rep), waiter);
  std::vector<int32_t> g_idx;
  if (rep.Find("g_idx") != nullptr) {
    NDBRIDGE_ASSIGN_OR_RETURN(g_idx, ReadGroups(rep));
  }
  if (family == BlockFamily::kGroupedUint || rep.format->transposed) {
    const RowDecoder decoder(rep, std::move(g_idx));
    return decoder.PrefersColumns(destination)
               ? decoder.DecodeByColumns(destination, waiter)
               : DecodeTiles(destination, rep, decoder, waiter);
  }
  return rep.bits != 0
             ? DecodeTiles(destination, rep,
                           GroupDecoder(rep, std::move(g_idx)), waiter)
             : DecodeTiles(destination, rep, GridDecoder(rep), waiter);
}

absl::Status CheckDecodable(const BlockRep* rep, DType dtype) {
  if (rep == nullptr) return NullBlocksError();
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(dtype, {}));
  if (Info(dtype).kind != DTypeKind::kFloat || Info(dtype).bits < 16) {
    return TypeError(
        "blocks decode to float16, bfloat16, float32 or float64, not ",
        Info(dtype).name);
  }
  for (const auto& [name, tensor] : rep->parts) {
    if (const Device device = tensor.view().device; !device.host_readable()) {
      return BufferError("part '", std::string(name), "' is on ",
                         DeviceName(device), ", which the host cannot read");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status DecodeBlocksInto(const TensorView& destination,
                              const BlockTensor& blocks, Waiter waiter) {
  const BlockRep* rep = BlockAccess::Get(blocks);
  NDBRIDGE_RETURN_IF_ERROR(CheckDecodable(rep, destination.dtype));
  NDBRIDGE_RETURN_IF_ERROR(CheckDestination(destination, rep->shape.span()));
  for (const auto& [name, tensor] : rep->parts) {
    if (Overlap(destination, tensor.view())) {
      return ValueError("the destination overlaps part '", std::string(name),
                        "'");
    }
    NDBRIDGE_RETURN_IF_ERROR(AwaitReady(tensor, waiter));
  }
  if (rep->size() == 0) return absl::OkStatus();
  NDBRIDGE_RETURN_IF_ERROR(DecodeFamily(destination, *rep, waiter));
  CountCopy(destination.nbytes());
  return absl::OkStatus();
}

absl::StatusOr<Tensor> DecodeBlocks(const BlockTensor& blocks, DType dtype,
                                    Waiter waiter) {
  NDBRIDGE_RETURN_IF_ERROR(CheckDecodable(BlockAccess::Get(blocks), dtype));
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor result,
                            Tensor::Allocate(dtype, blocks.shape()));
  NDBRIDGE_RETURN_IF_ERROR(DecodeBlocksInto(result.view(), blocks, waiter));
  TensorAccess::Get(result)->copy_reason = CopyReason::kDType;
  return result;
}

}  // namespace ndbridge::inline v1::internal
