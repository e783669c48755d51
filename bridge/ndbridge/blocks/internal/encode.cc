// Encoding. The formats other than ggml's take two passes: one finds each
// block's extremes, from which its scale follows, and one rounds the values.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ndbridge/blocks/internal/block_loops.h"
#include "ndbridge/blocks/internal/codec.h"
#include "ndbridge/blocks/internal/parts.h"
#include "ndbridge/blocks/internal/scale_grid.h"
#include "ndbridge/blocks/internal/tiles.h"
#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/convert/internal/engine.h"
#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/platform/internal/float_mode.h"

namespace ndbridge::inline v1::internal {
namespace {

absl::Status NotFiniteError() {
  return ValueError(
      "as float32 it holds a NaN or an infinity, which no scale can describe");
}

float LargestOf(DType dtype) {
  const FloatFormat format = FormatOf(dtype);
  return static_cast<float>(IsNarrowFloat(dtype)
                                ? DecodeFloat(format, format.largest)
                                : static_cast<double>(RangeOf(dtype).max));
}

// Allocates a part that was not given. That comes before any value is read, so
// that a tensor whose parts cannot be allocated is refused at once.
absl::StatusOr<TensorView> AddPart(BlockRep& rep, std::string_view name,
                                   DType dtype) {
  const PartSpec& spec = *std::ranges::find(rep.specs, name, &PartSpec::name);
  // Packed zero points would keep most rows from being sliced.
  const bool packed = name == "values" && Info(dtype).sub_byte();
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor part, Tensor::Allocate(dtype, spec.shape, {.packed = packed}));
  return rep.parts.emplace_back(BlockPart{spec.name, std::move(part)})
      .tensor.view();
}

// Fills in the first part of `rep`, which is for the values, and adds those of
// the others that were not given.
class BlockEncoder {
 public:
  BlockEncoder(const TensorView& source, BlockRep& rep, Waiter waiter)
      : source_(FloatPort::Reading(source)),
        rep_(rep),
        values_(rep.parts[0].tensor.view()),
        size_(rep.size()),
        waiter_(waiter) {}

  absl::Status Encode() {
    switch (rep_.format->family) {
      case BlockFamily::kGguf:
        return EncodeGguf();
      case BlockFamily::kNf4:
        return EncodeNf4();
      case BlockFamily::kLinear:
        return EncodeLinear(values_.dtype);
      default:
        return EncodeMicroscaled();
    }
  }

 private:
  // Calls `visit(first, count, floats, buffers)` for tiles that stay inside
  // rows of `columns`. Threads divide the work at multiples of `unit`.
  template <class Visit>
  absl::Status ForEachTile(int64_t columns, int64_t unit, Visit visit) const {
    if (size_ == 0) return absl::OkStatus();
    return ShareTiles(
        size_, unit, 4 * size_, waiter_,
        [&](int64_t first, int64_t end, TileBuffers& buffers) -> absl::Status {
          while (first < end) {
            const int64_t count =
                std::min({kTileValues, end - first, columns - first % columns});
            NDBRIDGE_RETURN_IF_ERROR(visit(
                first, count,
                source_.Read(first, count, buffers.values, buffers), buffers));
            first += count;
          }
          return absl::OkStatus();
        });
  }

  absl::Status EncodeGguf() {
    const BlockFormat& format = *rep_.format;
    const auto encode = ActiveBlockLoops().gguf(format.gguf).encode;
    return ForEachTile(
        size_, kTileValues,
        [&](int64_t first, int64_t count, const float* floats, TileBuffers&) {
          char* out = static_cast<char*>(values_.data) +
                      first / format.values * format.bytes;
          if (encode(floats, count / format.values, out))
            return absl::OkStatus();
          return std::all_of(floats, floats + count,
                             [](float x) { return std::isfinite(x); })
                     ? OverflowError(
                           "it holds a value that is too large for a float16 "
                           "scale")
                     : NotFiniteError();
        });
  }

  // Fills in the magnitudes of each block's largest and smallest values, or 0.
  // If `below` is `above`, that gets the larger of the two.
  absl::Status FindExtremes(const ScaleGrid& grid, int64_t blocks, float* above,
                            float* below) const {
    std::fill_n(above, blocks, 0.0F);
    std::fill_n(below, blocks, 0.0F);
    const auto widen = ActiveBlockLoops().widen_extremes;
    return ForEachTile(
        grid.columns(), grid.period(),
        [&](int64_t first, int64_t count, const float* floats, TileBuffers&) {
          const int64_t column = first % grid.columns();
          const int64_t at = grid.ScaleOf(first / grid.columns(), column);
          return widen(floats, count, grid.block() - column % grid.block(),
                       grid.block(), above + at, below + at)
                     ? absl::OkStatus()
                     : NotFiniteError();
        });
  }

  absl::StatusOr<float> GlobalScale() {
    if (const Tensor* given = rep_.Find("global_scale")) {
      const float scale = OnlyFloat(given->view());
      if (std::isnormal(scale) && scale > 0) return scale;
      return ValueError("part 'global_scale' must be positive and finite, not ",
                        scale);
    }
    // One largest value for each tile, so that threads can share the work.
    std::vector<float> tops(BlockCount(size_, 64 * kTileValues) + 1);
    if (size_ != 0) {
      NDBRIDGE_RETURN_IF_ERROR(
          FindExtremes(ScaleGrid({size_}, {64 * kTileValues}), std::ssize(tops),
                       tops.data(), tops.data()));
    }
    const float scale =
        std::ranges::max(tops) /
        (LargestOf(DType::kFloat8E4M3Fn) * LargestOf(rep_.format->element));
    NDBRIDGE_ASSIGN_OR_RETURN(const TensorView part,
                              AddPart(rep_, "global_scale", DType::kFloat32));
    // A smaller one would make the reciprocals overflow.
    return *static_cast<float*>(part.data) =
               scale == 0 ? 1 : std::max(scale, 0x1p-120F);
  }

  // The MX formats and nvfp4. Their blocks lie inside tiles, so both passes are
  // made on one tile at a time.
  absl::Status EncodeMicroscaled() {
    const BlockFormat& format = *rep_.format;
    const bool mx = format.family == BlockFamily::kMx;
    NDBRIDGE_ASSIGN_OR_RETURN(
        const TensorView scales,
        AddPart(rep_, "scales",
                mx ? DType::kFloat8E8M0Fnu : DType::kFloat8E4M3Fn));
    float global = 1;
    if (!mx) {
      NDBRIDGE_ASSIGN_OR_RETURN(global, GlobalScale());
    }
    const FloatPort port = FloatPort::Writing(values_, {.saturate = true});
    const float largest = LargestOf(format.element);
    return ForEachTile(
        size_, kTileValues,
        [&](int64_t first, int64_t count, const float* floats,
            TileBuffers& buffers) {
          const int64_t blocks = count / format.values;
          float* tops = buffers.zeros;
          std::fill_n(tops, blocks, 0.0F);
          if (!ActiveBlockLoops().widen_extremes(floats, count, format.values,
                                                 format.values, tops, tops)) {
            return NotFiniteError();
          }
          char* codes = static_cast<char*>(scales.data) + first / format.values;
          mx ? FindPowers(tops, blocks, std::ilogb(largest), codes,
                          buffers.scales)
             : FindNvfp4Scales(tops, blocks, largest, global, codes,
                               buffers.scales);
          if (floats != buffers.values && count % kExpandStep != 0)
            floats = std::copy_n(floats, count, buffers.values) - count;
          ActiveBlockLoops().expand(
              {Codes::kFloat, Codes::kScale, floats, buffers.scales},
              BlockCount(count, kExpandStep) * kExpandStep, DType::kFloat32,
              reinterpret_cast<char*>(buffers.loaded), /*ahead=*/0);
          port.Write(first, count, buffers.loaded, buffers);
          return absl::OkStatus();
        });
  }

  // The rule of the OCP's specification: a block's largest value gets the
  // element type's highest exponent. `factors` has two for each block.
  static void FindPowers(const float* tops, int64_t blocks, int highest,
                         char* codes, float* factors) {
    for (int64_t i = 0; i < blocks; ++i) {
      const int32_t code =
          std::max((std::bit_cast<int32_t>(tops[i]) >> 23) - highest, 0);
      codes[i] = static_cast<char>(code);
      factors[2 * i] = factors[2 * i + 1] =
          std::bit_cast<float>((254 - code) << 23);
    }
  }

  static void FindNvfp4Scales(float* tops, int64_t blocks, float largest,
                              float global, char* codes, float* factors) {
    constexpr float kSmallestNormal = 0x1p-6F;
    for (int64_t i = 0; i < blocks; ++i)
      tops[i] = std::max(tops[i] / largest / global, kSmallestNormal);
    const Loops& loops = ActiveLoops();
    loops.encode(DType::kFloat8E4M3Fn)(reinterpret_cast<char*>(tops), codes,
                                       blocks, {.saturate = true});
    loops.decode(DType::kFloat8E4M3Fn)(codes, reinterpret_cast<char*>(factors),
                                       blocks, {});
    for (int64_t i = 0; i < blocks; ++i) factors[i] = 1 / global / factors[i];
  }

  absl::Status EncodeNf4() {
    NDBRIDGE_ASSIGN_OR_RETURN(const TensorView absmax,
                              AddPart(rep_, "absmax", DType::kFloat32));
    if (size_ == 0) return absl::OkStatus();
    auto* tops = static_cast<float*>(absmax.data);
    NDBRIDGE_RETURN_IF_ERROR(
        FindExtremes(GridOf(rep_), absmax.size(), tops, tops));
    // As in bitsandbytes, a last short block is divided, and the others are
    // multiplied by a reciprocal.
    constexpr float kLeast = 1e-38F;
    const int64_t block = rep_.block_shape.span()[0];
    const int64_t whole = size_ / block;
    if (whole != absmax.size()) tops[whole] = std::max(tops[whole], kLeast);
    return ForEachTile(
        size_, kTileValues,
        [&](int64_t first, int64_t count, const float* floats,
            TileBuffers& buffers) {
          float* scaled = buffers.loaded;
          for (int64_t i = 0, at = first / block; i < count; ++at) {
            const int64_t end =
                i + std::min(count - i, block - (first + i) % block);
            const float top = std::max(tops[at], kLeast);
            for (; at == whole && i < end; ++i) scaled[i] = floats[i] / top;
            for (const float factor = 1 / top; i < end; ++i)
              scaled[i] = floats[i] * factor;
          }
          scaled[count] = 0;
          ActiveBlockLoops().encode_nf4(
              scaled, (count + 1) / 2,
              static_cast<char*>(values_.data) + first / 2);
          return absl::OkStatus();
        });
  }

  // Unsigned integers span a block's range. Other types are symmetric about 0.
  absl::Status FindLinearScales(DType dtype) {
    const float largest = LargestOf(dtype);
    if (largest == 0)
      return TypeError("int1 has no positive value, so give it 'scales'");
    NDBRIDGE_ASSIGN_OR_RETURN(const TensorView part,
                              AddPart(rep_, "scales", DType::kFloat32));
    auto* scales = static_cast<float*>(part.data);
    const int64_t blocks = part.size();
    const bool offset = Info(dtype).kind == DTypeKind::kUnsigned;
    TensorView zeros;
    if (offset) {
      NDBRIDGE_ASSIGN_OR_RETURN(zeros, AddPart(rep_, "zero_points", dtype));
    }
    std::vector<float> below(offset ? blocks : 0);
    if (size_ != 0) {
      NDBRIDGE_RETURN_IF_ERROR(FindExtremes(GridOf(rep_), blocks, scales,
                                            offset ? below.data() : scales));
    }
    // With a larger scale, some code would stand for infinity.
    const float most =
        std::nextafter(std::numeric_limits<float>::max() / largest, 0.0F);
    for (int64_t i = 0; i < blocks; ++i) {
      const double span = double{scales[i]} + (offset ? below[i] : 0);
      scales[i] = static_cast<float>(std::min<double>(span / largest, most));
      if (scales[i] == 0) scales[i] = 1;
      if (offset) below[i] /= scales[i];
    }
    if (!offset) return absl::OkStatus();
    TensorView floats = part;
    floats.data = below.data();
    return RunCopy(zeros, floats,
                   {.saturate = true, .round = Rounding::kNearest}, waiter_);
  }

  absl::Status CheckZeroPoints(DType dtype) const {
    const Tensor* zeros = rep_.Find("zero_points");
    if (zeros == nullptr) return absl::OkStatus();
    if (rep_.Find("scales") == nullptr)
      return TypeError("part 'zero_points' can be given only with 'scales'");
    if (Info(dtype).kind == DTypeKind::kFloat) {
      return TypeError(Info(dtype).name,
                       " is encoded without part 'zero_points'");
    }
    TensorView trial = zeros->view();
    trial.dtype = dtype;
    trial.packed = false;
    const absl::Status fits =
        CanOverflow(zeros->view().dtype, dtype)
            ? RunCopy(trial, zeros->view(), {.dry_run = true}, waiter_)
            : absl::OkStatus();
    return fits.ok() ? fits : WithContext(fits, "part 'zero_points'");
  }

  absl::Status EncodeLinear(DType dtype) {
    NDBRIDGE_RETURN_IF_ERROR(CheckZeroPoints(dtype));
    if (rep_.Find("scales") == nullptr)
      NDBRIDGE_RETURN_IF_ERROR(FindLinearScales(dtype));
    if (size_ == 0) return absl::OkStatus();
    const ScaleGrid grid = GridOf(rep_);
    const FloatPort scales = FloatPort::Reading(rep_.Find("scales")->view());
    std::optional<FloatPort> zeros;
    if (const Tensor* part = rep_.Find("zero_points"))
      zeros.emplace(FloatPort::Reading(part->view()));
    return ForEachTile(
        grid.columns(), kTileValues,
        [&](int64_t first, int64_t count, const float* floats,
            TileBuffers& buffers) {
          const int64_t column = first % grid.columns();
          const int64_t at = grid.ScaleOf(first / grid.columns(), column);
          const int64_t blocks = grid.ScalesAt(column, count);
          grid.Spread(scales.Read(at, blocks, buffers.loaded, buffers), column,
                      count, 1, buffers.scales);
          if (zeros.has_value()) {
            const float* compact =
                zeros->Read(at, blocks, buffers.loaded, buffers);
            for (int64_t i = 0; i < blocks; ++i)
              buffers.words[1][i] = static_cast<int32_t>(compact[i]);
            grid.Spread(buffers.words[1], column, count, 1, buffers.words[0]);
          }
          char* data = static_cast<char*>(values_.data);
          const Converter converter(
              DType::kFloat32, dtype,
              {.scales = buffers.scales, .zero_points = buffers.words[0]});
          if (!converter.Run(reinterpret_cast<const char*>(floats),
                             values_.packed
                                 ? buffers.codes
                                 : data + first * Info(dtype).itemsize(),
                             count, 0, 1)) {
            return ValueError("it holds a NaN, which ", Info(dtype).name,
                              " cannot represent");
          }
          if (values_.packed) {
            ActiveLoops().pack(Info(dtype).bits, buffers.codes, data, first,
                               count);
          }
          return absl::OkStatus();
        });
  }

  FloatPort source_;
  BlockRep& rep_;
  TensorView values_;
  int64_t size_;
  Waiter waiter_;
};

absl::Status TakeGivenParts(BlockRep& rep, absl::Span<const BlockPart> given,
                            Waiter waiter) {
  const BlockFamily family = rep.format->family;
  for (const auto& [name, tensor] : given) {
    if (!tensor) continue;
    const bool allowed =
        family == BlockFamily::kLinear
            ? name == "scales" || name == "zero_points"
            : family == BlockFamily::kNvfp4 && name == "global_scale";
    if (!allowed || rep.Find(name) != nullptr) {
      return TypeError("it cannot be given '", std::string(name.substr(0, 64)),
                       "'");
    }
    const PartSpec& spec = *std::ranges::find(rep.specs, name, &PartSpec::name);
    NDBRIDGE_ASSIGN_OR_RETURN(Tensor part, FitPart(tensor, spec, waiter));
    if (!part.view().device.host_readable()) {
      return BufferError("part '", spec.name, "' is on ",
                         DeviceName(part.view().device));
    }
    NDBRIDGE_RETURN_IF_ERROR(AwaitReady(part, waiter));
    rep.parts.push_back({spec.name, std::move(part)});
  }
  return absl::OkStatus();
}

absl::Status EncodeParts(const Tensor& tensor, BlockRep& rep,
                         const BlockOptions& options, Waiter waiter) {
  const TensorView& view = tensor.view();
  if (tensor.quantization() != nullptr)
    return TypeError("it has a scale already, so dequantize it first");
  if (Info(view.dtype).kind != DTypeKind::kFloat)
    return TypeError("only floats can be quantized");
  if (!view.device.host_readable()) {
    return BufferError("the host cannot read memory on ",
                       DeviceName(view.device));
  }
  const DType dtype = options.dtype.value_or(DType::kInt8);
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(dtype, {}));
  if (rep.format->family != BlockFamily::kLinear ? options.dtype.has_value()
                                                 : !CanEncodeLinear(dtype)) {
    return TypeError("its values cannot be chosen to be ", Info(dtype).name);
  }
  const PartSpec& values = rep.specs[0];
  NDBRIDGE_RETURN_IF_ERROR(
      AddPart(rep, values.name, values.from_bytes.value_or(dtype)).status());
  NDBRIDGE_RETURN_IF_ERROR(TakeGivenParts(rep, options.parts, waiter));
  NDBRIDGE_RETURN_IF_ERROR(AwaitReady(tensor, waiter));
  return InDefaultFloatMode(
      [&] { return BlockEncoder(view, rep, waiter).Encode(); });
}

}  // namespace

absl::StatusOr<BlockTensor> EncodeBlocks(const Tensor& tensor,
                                         std::string_view format,
                                         const BlockOptions& options,
                                         Waiter waiter) {
  if (!tensor) return NullTensorError();
  NDBRIDGE_ASSIGN_OR_RETURN(const BlockFormat* known, FindBlockFormat(format));
  if (!known->encodes) {
    return ValueError(known->name, " can be decoded, but not encoded",
                      IsLattice(known->gguf)
                          ? "; choosing its codes well takes an importance "
                            "matrix, so use llama.cpp's llama-quantize"
                          : "");
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      BlockRep rep,
      DescribeBlocks(format, tensor.view().shape, options.block_shape, {}));
  if (const absl::Status status = EncodeParts(tensor, rep, options, waiter);
      !status.ok()) {
    return WithContext(status, "cannot encode " + Summary(tensor.view()) +
                                   " as " + known->name);
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      BlockTensor blocks,
      MakeBlocks(format, rep.shape, rep.parts, rep.block_shape, waiter));
  CountCopy(blocks.nbytes());
  return blocks;
}

}  // namespace ndbridge::inline v1::internal
