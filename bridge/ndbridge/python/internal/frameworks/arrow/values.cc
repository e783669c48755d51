#include "ndbridge/python/internal/frameworks/arrow/values.h"

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/convert/internal/engine.h"
#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/numpy/strings.h"

namespace ndbridge::inline v1::internal {
namespace {

const char* ValueAt(const ArrowChunk& leaf, int64_t position, DType dtype) {
  return static_cast<const char*>(leaf.buffers[1]) +
         position * Info(dtype).itemsize();
}

absl::StatusOr<Source> ShareChunk(ArrowOwner<ArrowChunk>& chunk,
                                  const ChunkValues& values, TensorView view) {
  view.data =
      const_cast<char*>(ValueAt(*values.leaf, values.first, view.dtype));
  NDBRIDGE_RETURN_IF_ERROR(CheckMemory(view));
  Source source = {LocalTensor(WrapPythonOwner(chunk, view))};
  if (!source.held.tensor) return NoMemory();
  return source;
}

absl::StatusOr<Source> JoinStrings(absl::Span<const ChunkValues> chunks,
                                   const ColumnType& type,
                                   const TensorView& layout) {
  std::vector<std::string_view> strings;
  strings.reserve(layout.size());
  for (const ChunkValues& values : chunks) {
    for (int64_t i = 0; i < values.count; ++i) {
      NDBRIDGE_ASSIGN_OR_RETURN(const int64_t position,
                                PositionOf(values, type, i));
      NDBRIDGE_ASSIGN_OR_RETURN(strings.emplace_back(),
                                StringAt(*values.leaf, type.text, position));
    }
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor,
                            Tensor::FromStrings(strings, layout.shape));
  return Source{LocalTensor(std::move(tensor)),
                {.copied = CopyReason::kStrings, .private_copy = true}};
}

absl::Status CopyNumbers(const ChunkValues& values, const ColumnType& type,
                         char* out) {
  const ArrowChunk& leaf = *values.leaf;
  const int64_t itemsize = Info(type.dtype).itemsize();
  if (type.encoding.has_value()) {
    for (int64_t i = 0; i < values.count; ++i, out += itemsize) {
      NDBRIDGE_ASSIGN_OR_RETURN(const int64_t position,
                                PositionOf(values, type, i));
      if (type.bits) {
        *out = BitAt(leaf.buffers[1], position) ? 1 : 0;
      } else {
        std::memcpy(out, ValueAt(leaf, position, type.dtype), itemsize);
      }
    }
    return absl::OkStatus();
  }
  if (type.bits) {
    ActiveLoops().unpack(1, static_cast<const char*>(leaf.buffers[1]), out,
                         values.first, values.count);
    return absl::OkStatus();
  }
  const auto row = [&](const char* data) {
    return TensorView{.data = const_cast<char*>(data),
                      .dtype = type.dtype,
                      .shape = {&values.count, 1},
                      .byte_strides = {&itemsize, 1}};
  };
  return RunCopy(row(out), row(ValueAt(leaf, values.first, type.dtype)), {},
                 WithoutGil);
}

absl::StatusOr<Source> JoinNumbers(absl::Span<const ChunkValues> chunks,
                                   const ColumnType& type,
                                   const TensorView& layout,
                                   CopyReason reason) {
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor,
                            Tensor::Allocate(layout.dtype, layout.shape));
  char* next = static_cast<char*>(tensor.view().data);
  for (const ChunkValues& values : chunks) {
    NDBRIDGE_RETURN_IF_ERROR(CopyNumbers(values, type, next));
    next += values.count * Info(layout.dtype).itemsize();
  }
  return Source{
      LocalTensor(std::move(tensor)),
      {.copied = reason, .private_copy = reason != CopyReason::kNone}};
}

}  // namespace

absl::StatusOr<Source> GatherValues(absl::Span<ArrowOwner<ArrowChunk>> chunks,
                                    int64_t rows, const ColumnType& type,
                                    const Require& require) {
  std::vector<ChunkValues> values;
  for (const ArrowChunk& chunk : chunks) {
    NDBRIDGE_ASSIGN_OR_RETURN(values.emplace_back(), FindValues(chunk, type));
  }
  std::vector<int64_t> lengths = type.list_sizes;
  lengths.insert(lengths.begin(), rows);
  const Dims shape = lengths;
  int64_t strides[kMaxRank];
  NDBRIDGE_ASSIGN_OR_RETURN(
      const TensorView layout,
      DenseView(type.dtype, shape, Order::kC, /*packed=*/false, strides));
  if (type.dtype == DType::kString) {
    NDBRIDGE_RETURN_IF_ERROR(CheckStringsAllowed(require));
    return JoinStrings(values, type, layout);
  }
  if (layout.size() == 0)
    return JoinNumbers({}, type, layout, CopyReason::kNone);
  const bool encoded = type.encoding.has_value();
  if (!type.bits && !encoded && chunks.size() == 1)
    return ShareChunk(chunks[0], values[0], layout);
  const CopyReason reason =
      type.bits ? CopyReason::kPacking : CopyReason::kSequence;
  if (AllowsCopy(require)) return JoinNumbers(values, type, layout, reason);
  return RefuseCopy(
      reason,
      type.bits ? "Arrow keeps eight booleans in a byte"
      : encoded
          ? "the Arrow column is encoded as a dictionary or as runs"
          : absl::StrCat("the Arrow column has ", chunks.size(), " chunks"),
      require);
}

}  // namespace ndbridge::inline v1::internal
