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
  bool shares_scales() const { return false; }

  absl::Status Find(const TilePlace& at, DecodeState& state,
                    Codes& codes) const {
    TileBuffers& buffers = state.buffers;
    codes.data = buffers.codes;
    codes.form = unpack_(blocks_ + (at.first >> shift_) * format_.bytes,
                         at.count >> shift_, buffers.codes, buffers.scales,
                         buffers.zeros);
    return absl::OkStatus();
  }

 private:
  const BlockFormat& format_;
  int shift_;  // A block has a power of two of values, and dividing is slow.
  int64_t size_;
  const char* blocks_;
  GgufLoops::Unpack unpack_;
};

// The formats that are values with a grid of scales: MX, nvfp4, linear and nf4.
class GridDecoder {
 public:
  explicit GridDecoder(const BlockRep& rep)
      : nf4_(rep.format->family == BlockFamily::kNf4),
        grid_(GridOf(rep)),
        step_(grid_.block() % kScaleStep == 0 ||
                      grid_.block() == grid_.columns()
                  ? kScaleStep
                  : 1),
        view_(rep.Find("values")->view()),
        values_(FloatPort::Reading(view_)),
        scales_(
            FloatPort::Reading(rep.Find(nf4_ ? "absmax" : "scales")->view())) {
    if (const Tensor* zeros = rep.Find("zero_points"))
      zeros_.emplace(FloatPort::Reading(zeros->view()));
    if (const Tensor* global = rep.Find("global_scale"))
      global_scale_ = OnlyFloat(global->view());
    if (const Tensor* global = rep.Find("global_divisor"))
      global_divisor_ = OnlyFloat(global->view());
    form_ = step_ == 1           ? Codes::kEach
            : zeros_.has_value() ? Codes::kZeroFirst
                                 : Codes::kScale;
    const DTypeInfo& info = Info(view_.dtype);
    if (nf4_) {
      source_ = Codes::kTable;
      table_ = CodeTable(CodeValuesOf(*rep.format));
    } else if (view_.dtype == DType::kFloat4E2M1Fn) {
      source_ = Codes::kTable;
      char all[16];
      float floats[16];
      std::iota(all, all + 16, 0);
      Converter(view_.dtype, DType::kFloat32, {})
          .Run(all, reinterpret_cast<char*>(floats), 16, 0, 0);
      table_ = CodeTable(floats);
    } else if (info.bits > 4 && info.storage != DType::kInt8) {
      source_ = form_ == Codes::kScale ? block_loops_.source_of(view_.dtype)
                                       : Codes::kFloat;
    }
  }

  int64_t columns() const { return grid_.columns(); }
  bool shares_scales() const { return grid_.shares_scales(); }

  absl::Status Find(const TilePlace& at, DecodeState& state,
                    Codes& codes) const {
    TileBuffers& buffers = state.buffers;
    const int64_t scale = grid_.ScaleOf(at.row, at.column);
    if (state.MustLoad(scale, at.column)) {
      Load(scales_, scale, at, buffers.scales, buffers);
      if (zeros_.has_value()) Load(*zeros_, scale, at, buffers.zeros, buffers);
      if (global_scale_.has_value()) {
        for (int64_t i = 0; i < at.count / kScaleStep; ++i)
          buffers.scales[i] *= *global_scale_;
      } else if (global_divisor_.has_value()) {
        for (int64_t i = 0; i < at.count / kScaleStep; ++i)
          buffers.scales[i] /= *global_divisor_;
      }
    }
    codes.source = source_;
    codes.form = form_;
    codes.data = FindCodes(at, buffers);
    codes.table = &table_;
    return absl::OkStatus();
  }

 private:
  void Load(const FloatPort& part, int64_t scale, const TilePlace& at,
            float* spread, TileBuffers& buffers) const {
    const int64_t count = grid_.ScalesAt(at.column, at.count);
    const bool one_each = grid_.block() == step_;
    const float* compact =
        part.Read(scale, count, one_each ? spread : buffers.loaded, buffers);
    if (!one_each) {
      grid_.Spread(compact, at.column, at.count, step_, spread);
    } else if (compact != spread) {
      std::copy_n(compact, count, spread);
    }
  }

  // The result may be read up to the next multiple of kExpandStep.
  const void* FindCodes(const TilePlace& at, TileBuffers& buffers) const {
    if (source_ == Codes::kFloat)
      return values_.Read(at.first, at.count, buffers.values, buffers);
    const Loops& loops = ActiveLoops();
    const char* data = static_cast<const char*>(view_.data);
    const DTypeInfo& info = Info(view_.dtype);
    const char* codes = buffers.codes;
    if (nf4_) {
      block_loops_.unpack_nf4(data + at.first / 2, (at.count + 1) / 2,
                              buffers.codes);
    } else if (view_.packed) {
      loops.unpack(info.bits, data, buffers.codes, at.first, at.count);
    } else if (at.count % kExpandStep == 0) {
      codes = data + at.first;
    } else {
      std::memcpy(buffers.codes, data + at.first, at.count);
    }
    if (source_ != Codes::kSigned || info.bits == 8) return codes;
    auto* wide = reinterpret_cast<char*>(buffers.values);
    loops.widen(info.kind == DTypeKind::kSigned)(codes, wide, at.count,
                                                 {.bits = info.bits});
    return wide;
  }

  const BlockLoops& block_loops_ = ActiveBlockLoops();
  bool nf4_;
  ScaleGrid grid_;
  int64_t step_;
  const TensorView& view_;
  FloatPort values_;
  FloatPort scales_;
  std::optional<FloatPort> zeros_;
  std::optional<float> global_scale_;
  std::optional<float> global_divisor_;
  Codes::Source source_ = Codes::kSigned;
  Codes::Form form_;
  CodeTable table_;
};

// GPTQ and AWQ: each group of rows has a scale and a zero for every column.
class GroupDecoder {
 public:
  explicit GroupDecoder(const BlockRep& rep)
      : rep_(rep),
        awq_(rep.format->family == BlockFamily::kAwq),
        g_idx_(rep.Find("g_idx")),
        weights_(BytesOfPart(rep, "qweight")),
        zeros_(rep.Find("qzeros")->view()),
        scales_(FloatPort::Reading(rep.Find("scales")->view())) {}

  int64_t columns() const { return rep_.shape.span()[1]; }
  bool shares_scales() const { return true; }

  // Where `g_idx` scatters the groups, lists the rows group by group, so that
  // each group's scales need not be loaded again for every row.
  absl::Status OrderRows(std::vector<int64_t>& order) const {
    if (g_idx_ == nullptr) return absl::OkStatus();
    const int64_t rows = rep_.shape.span()[0];
    const int64_t count = zeros_.shape[0];
    std::vector<int64_t> groups(rows);
    std::vector<int64_t> starts(count + 1);
    for (int64_t row = 0; row < rows; ++row) {
      NDBRIDGE_ASSIGN_OR_RETURN(groups[row],
                                GroupOfRow(g_idx_->view(), row, count));
      ++starts[groups[row] + 1];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    order.resize(rows);
    for (int64_t row = 0; row < rows; ++row) order[starts[groups[row]]++] = row;
    return absl::OkStatus();
  }

  absl::Status Find(const TilePlace& at, DecodeState& state,
                    Codes& codes) const {
    TileBuffers& buffers = state.buffers;
    int64_t group = 0;
    if (g_idx_ == nullptr) {
      group = at.row / rep_.block_shape.span()[0];
    } else {
      NDBRIDGE_ASSIGN_OR_RETURN(
          group, GroupOfRow(g_idx_->view(), at.row, zeros_.shape[0]));
    }
    if (state.MustLoad(group, at.column)) Load(group, at, buffers);
    codes.form = Codes::kEach;
    if (awq_) {
      block_loops_.unpack_awq(weights_ + at.first / 2, at.count / 8,
                              buffers.codes);
      codes.data = buffers.codes;
      return absl::OkStatus();
    }
    // Down each column, the codes are one stream of bits.
    const int64_t bit = at.row * rep_.bits;
    const char* words = weights_ + 4 * (bit / 32 * columns() + at.column);
    codes.shift = static_cast<int>(bit % 32);
    codes.bits = rep_.bits;
    if (codes.shift + codes.bits <= 32 && at.count % kExpandStep == 0) {
      codes.source = Codes::kField;
      codes.data = words;
    } else {
      block_loops_.unpack_gptq(words, 4 * columns(), codes.shift, codes.bits,
                               at.count, buffers.values);
      codes.source = Codes::kFloat;
      codes.data = buffers.values;
    }
    return absl::OkStatus();
  }

 private:
  void Load(int64_t group, const TilePlace& at, TileBuffers& buffers) const {
    const Loops& loops = ActiveLoops();
    const float* scales = scales_.Read(group * columns() + at.column, at.count,
                                       buffers.scales, buffers);
    if (scales != buffers.scales) std::copy_n(scales, at.count, buffers.scales);
    const int bits = rep_.bits;
    const int64_t count = WordCount(at.count, bits);
    auto* words = reinterpret_cast<uint32_t*>(buffers.words[0]);
    std::copy_n(static_cast<const uint32_t*>(zeros_.data) +
                    group * zeros_.shape[1] + at.column / 32 * bits,
                count, words);
    const bool less_one = rep_.format->zeros_less_one;
    for (int64_t i = 0; less_one && i < count; ++i) words[i] += OnesTaken(bits);
    const char* zeros = reinterpret_cast<char*>(words);
    if (awq_) {
      block_loops_.unpack_awq(std::exchange(zeros, buffers.codes), count,
                              buffers.codes);
    } else if (bits != 8) {
      loops.unpack(bits, std::exchange(zeros, buffers.codes), buffers.codes, 0,
                   at.count);
    }
    for (int64_t i = 0; less_one && bits == 3 && i < at.count; ++i)
      buffers.codes[i] = static_cast<char>((buffers.codes[i] + 1) & 7);
    loops.cast(DType::kUInt8, DType::kFloat32)(
        zeros, reinterpret_cast<char*>(buffers.zeros), at.count, {});
  }

  const BlockLoops& block_loops_ = ActiveBlockLoops();
  const BlockRep& rep_;
  bool awq_;
  const Tensor* g_idx_;
  const char* weights_;
  const TensorView& zeros_;
  FloatPort scales_;
};

// Multiplies tiles out into the destination.
class TileWriter {
 public:
  explicit TileWriter(const TensorView& destination)
      : port_(FloatPort::Writing(destination)), dtype_(destination.dtype) {}

  // `next` is the index of the value that will be written after these.
  void Write(const Codes& codes, const TilePlace& at, int64_t next,
             TileBuffers& buffers) const {
    if (char* place = port_.At(at.first); place != nullptr &&
                                          Info(dtype_).bits <= 32 &&
                                          at.count % kExpandStep == 0) {
      block_loops_.expand(codes, at.count, dtype_, place,
                          (next - at.first) * Info(dtype_).itemsize());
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
};

template <class Decoder>
absl::Status DecodeTiles(const TensorView& destination, const BlockRep& rep,
                         Waiter waiter) {
  const DefaultFloatMode float_mode;
  Decoder decoder(rep);
  if constexpr (requires { &Decoder::ReadGroups; })
    NDBRIDGE_RETURN_IF_ERROR(decoder.ReadGroups());
  const TileWriter writer(destination);
  const int64_t columns = decoder.columns();
  const int64_t rows = rep.size() / columns;
  std::vector<int64_t> order;
  if constexpr (requires { &Decoder::OrderRows; })
    NDBRIDGE_RETURN_IF_ERROR(decoder.OrderRows(order));
  const auto row_at = [&](int64_t k) { return order.empty() ? k : order[k]; };
  // Going down a band of rows, a tile's scales are loaded only once.
  const int64_t band = decoder.shares_scales() ? kBandRows : 1;
  const int64_t across = BlockCount(columns, kTileValues);
  return ShareTiles(
      BlockCount(rows, band) * across, 1, 4 * rep.size(), waiter,
      [&](int64_t begin, int64_t end, TileBuffers& buffers) -> absl::Status {
        DecodeState state = {buffers};
        // The offsets start as zeros.
        Codes codes = {.scales = buffers.scales, .offsets = buffers.zeros};
        int64_t top = begin / across * band;
        int64_t column = begin % across * kTileValues;
        for (int64_t i = begin; i < end; ++i) {
          const int64_t count = std::min(kTileValues, columns - column);
          const int64_t bottom = std::min(rows, top + band);
          for (int64_t k = top; k < bottom; ++k) {
            const int64_t row = row_at(k);
            const TilePlace at = {row, column, count, row * columns + column};
            NDBRIDGE_RETURN_IF_ERROR(decoder.Find(at, state, codes));
            const int64_t next = k + 1 < bottom
                                     ? row_at(k + 1) * columns + column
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
  const BlockFamily family = rep->format->family;
  const bool by_rows =
      family == BlockFamily::kGroupedUint || rep->format->transposed;
  const auto decode = family == BlockFamily::kGguf ? DecodeTiles<GgufDecoder>
                      : by_rows                    ? DecodeTiles<RowDecoder>
                      : rep->bits != 0             ? DecodeTiles<GroupDecoder>
                                                   : DecodeTiles<GridDecoder>;
  NDBRIDGE_RETURN_IF_ERROR(decode(destination, *rep, waiter));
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
