#include "ndbridge/python/internal/frameworks/arrow/values.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/convert/internal/engine.h"
#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/views.h"
#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/numpy/strings.h"

namespace ndbridge::inline v1::internal {
namespace {

// memcpy, which lets go of the GIL if it takes long.
absl::Status CopyBytes(char* out, const char* data, int64_t bytes) {
  if (bytes < (64 << 10)) {
    std::memcpy(out, data, bytes);
    return absl::OkStatus();
  }
  static constexpr int64_t kStride = 1;
  const auto row = [&bytes](const char* start) {
    return TensorView{.data = const_cast<char*>(start),
                      .dtype = DType::kUInt8,
                      .shape = {&bytes, 1},
                      .byte_strides = {&kStride, 1}};
  };
  return RunCopy(row(out), row(data), {}, WithoutGil);
}

void AppendRange(const RowRange& next, std::vector<RowRange>& all) {
  if (next.count == 0) return;
  if (!all.empty() && all.back().chunk == next.chunk &&
      all.back().first + all.back().count == next.first) {
    all.back().count += next.count;
  } else {
    all.push_back(next);
  }
}

// The row of the item that is at `index` in the C order of `shape`.
int64_t RowOfItem(int64_t index, absl::Span<const int64_t> shape) {
  for (const int64_t length : shape.subspan(1)) index /= length;
  return index;
}

// The items of `lists`, which have `shape`. It sets the level's size from the
// first list. At one of another size it stops, and sets `ragged`.
absl::StatusOr<std::vector<RowRange>> ItemsOfLists(
    absl::Span<const RowRange> lists, absl::Span<const int64_t> shape,
    ListLevel& level, absl::Status& ragged) {
  std::vector<RowRange> items;
  int64_t seen = 0;
  for (const RowRange& range : lists) {
    NDBRIDGE_RETURN_IF_ERROR(CheckLists(range, level));
    const ArrowChunk& chunk = *range.chunk;
    if (level.form == ListLevel::Form::kFixed) {
      RowRange all = {chunk.children[0], 0, 0};
      if (MulOverflows(chunk.offset + range.first, level.size, &all.first) ||
          MulOverflows(range.count, level.size, &all.count) ||
          all.first > all.chunk->length - all.count) {
        return MalformedList();
      }
      AppendRange(all, items);
      continue;
    }
    for (int64_t i = 0; i < range.count; ++i, ++seen) {
      const RowRange list = ItemsOfRow(chunk, level, range.first + i);
      if (list.count < 0) return MalformedList();
      if (level.size < 0) level.size = list.count;
      if (list.count != level.size) {
        ragged = ValueError(
            "the lists of a column must have one length to make a tensor, but "
            "row ",
            RowOfItem(seen, shape), " has one of ", list.count,
            " items where the first has ", level.size);
        return items;
      }
      AppendRange(list, items);
    }
  }
  return items;
}

// Replaces `rows` with the items inside all their lists, and returns the shape.
absl::StatusOr<std::vector<int64_t>> FlattenLists(std::vector<RowRange>& rows,
                                                  ColumnType& type,
                                                  const Require& require) {
  std::vector<int64_t> shape = {0};
  for (const RowRange& range : rows) shape[0] += range.count;
  absl::Status ragged;
  for (ListLevel& level : type.lists) {
    // The next level may show that an earlier row differs.
    NDBRIDGE_ASSIGN_OR_RETURN(rows, ItemsOfLists(rows, shape, level, ragged));
    // Where there is no list, any length is as true as another.
    if (level.size < 0 && require.shape.has_value() &&
        shape.size() < require.shape->span().size()) {
      level.size = require.shape->span()[shape.size()];
    }
    shape.push_back(std::max<int64_t>(level.size, 0));
  }
  if (!ragged.ok()) return ragged;
  return shape;
}

const char* ValueAt(const ArrowChunk& leaf, int64_t position, DType dtype) {
  return static_cast<const char*>(leaf.buffers[1]) +
         position * Info(dtype).itemsize();
}

// The bytes from each row to the next, if one view can show all the values.
// List views may leave gaps, or overlap.
std::optional<int64_t> RowStride(absl::Span<const ChunkValues> parts,
                                 const TensorView& dense) {
  if (parts.size() == 1) return dense.byte_strides[0];
  const int64_t step = parts[1].first - parts[0].first;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].leaf != parts[0].leaf ||
        parts[i].count != dense.size() / dense.shape[0] ||
        (i != 0 && parts[i].first - parts[i - 1].first != step)) {
      return std::nullopt;
    }
  }
  return step * Info(dense.dtype).itemsize();
}

absl::StatusOr<Source> ShareValues(ArrowChunks& owner, const ChunkValues& first,
                                   TensorView view) {
  view.data = const_cast<char*>(ValueAt(*first.leaf, first.first, view.dtype));
  NDBRIDGE_RETURN_IF_ERROR(CheckMemory(view));
  Source source = {LocalTensor(WrapPythonOwner(owner, view))};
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
  return CopyBytes(out, ValueAt(leaf, values.first, type.dtype),
                   values.count * itemsize);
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

// Writes the times to `out`, unless that is null, with NaT for each null.
// Returns whether there is a null.
absl::StatusOr<bool> ReadArrowTimes(absl::Span<const ChunkValues> parts,
                                    const ColumnType& type,
                                    absl::Span<const int64_t> shape,
                                    int64_t* out) {
  bool has_null = false;
  int64_t index = 0;
  for (const ChunkValues& values : parts) {
    const void* data = values.leaf->buffers[1];
    const void* valid = ValidityOf(*values.leaf);
    const void* valid_codes =
        values.encoded != nullptr ? ValidityOf(*values.encoded) : nullptr;
    for (int64_t i = 0; i < values.count; ++i, ++index) {
      int64_t position = values.first + i;
      bool null = valid_codes != nullptr && !BitAt(valid_codes, position);
      if (values.encoded != nullptr && !null) {
        NDBRIDGE_ASSIGN_OR_RETURN(position, PositionOf(values, type, i));
      }
      null = null || (valid != nullptr && !BitAt(valid, position));
      const int64_t time = null ? kNaT
                           : type.dtype == DType::kInt32
                               ? LoadAt<int32_t>(data, position)
                               : LoadAt<int64_t>(data, position);
      if (time == kNaT && !null) [[unlikely]] {
        return OverflowError(
            "row ", RowOfItem(index, shape),
            " of an Arrow column holds the time -2**63, which ", type.time,
            " would take for NaT");
      }
      has_null |= null;
      if (out != nullptr) out[index] = time;
    }
  }
  return has_null;
}

absl::StatusOr<Source> JoinTimes(absl::Span<const ChunkValues> parts,
                                 const ColumnType& type,
                                 const TensorView& layout, CopyReason reason) {
  NDBRIDGE_ASSIGN_OR_RETURN(Source source,
                            JoinNumbers({}, type, layout, reason));
  auto* out = static_cast<int64_t*>(source.held.tensor.view().data);
  NDBRIDGE_RETURN_IF_ERROR(
      ReadArrowTimes(parts, type, layout.shape, out).status());
  return source;
}

absl::StatusOr<Source> GatherElements(ArrowChunks& owner,
                                      absl::Span<const ChunkValues> parts,
                                      const ColumnType& type, const Dims& shape,
                                      const Require& require) {
  const bool times = type.time != nullptr;
  NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype,
                            times ? ParseDTypeName(type.time) : type.dtype);
  int64_t strides[kMaxRank];
  NDBRIDGE_ASSIGN_OR_RETURN(
      const TensorView layout,
      DenseView(dtype, shape, Order::kC, /*packed=*/false, strides));
  if (type.dtype == DType::kString) {
    NDBRIDGE_RETURN_IF_ERROR(CheckStringsAllowed(require));
    return JoinStrings(parts, type, layout);
  }
  if (layout.size() == 0)
    return JoinNumbers({}, type, layout, CopyReason::kNone);
  CopyReason reason = CopyReason::kSequence;
  std::string why;
  if (type.bits) {
    reason = CopyReason::kPacking;
    why = "Arrow keeps eight booleans in a byte";
  } else if (times && type.dtype == DType::kInt32) {
    reason = CopyReason::kDType;
    why = "Arrow's dates have 32 bits";
  } else if (type.encoding.has_value()) {
    why = "the Arrow column is encoded as a dictionary or as runs";
  } else if (const std::optional<int64_t> stride = RowStride(parts, layout)) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const bool has_null,
        times ? ReadArrowTimes(parts, type, layout.shape, nullptr) : false);
    if (!has_null) {
      strides[0] = *stride;
      return ShareValues(owner, parts[0], layout);
    }
    why = "the nulls of the Arrow column must become NaT";
  } else if (owner->size() > 1) {
    why = absl::StrCat("the Arrow column has ", owner->size(), " chunks");
  } else {
    why = "the lists of the Arrow column lie apart";
  }
  if (!AllowsCopy(require)) return RefuseCopy(reason, why, require);
  return (times ? JoinTimes : JoinNumbers)(parts, type, layout, reason);
}

// The list under `key` in `parameters`, each number raised by `add`, after
// `first`. It is empty if there is no such list.
absl::StatusOr<std::vector<int64_t>> AxesOfColumn(PyObject* parameters,
                                                  const char* key,
                                                  int64_t first, int64_t add) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef list,
                            CallMethod(parameters, "get", "s", key));
  if (list.get() == Py_None) return std::vector<int64_t>();
  npy_intp numbers[kMaxRank];
  const int count = PyArray_IntpFromSequence(list.get(), numbers, kMaxRank);
  if (count < 0) return StatusFromPythonError();
  if (std::cmp_greater_equal(count, kMaxRank)) {
    return ValueError("its ", key, " is above the limit of ", kMaxRank,
                      " axes");
  }
  std::vector<int64_t> result = {first};
  for (const int64_t number : absl::MakeSpan(numbers, count)) {
    if (number < 0 || number > INT32_MAX)
      return ValueError("its ", key, " holds ", number);
    result.push_back(number + add);
  }
  return result;
}

// Each row has a shape in memory, and perhaps another order for its axes.
absl::StatusOr<Tensor> ShapeAsTensors(const Tensor& rows,
                                      const std::string& json) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef parameters,
                            CallImported("json", "loads",
                                         Checked(PyBytes_FromStringAndSize(
                                             json.data(), std::ssize(json)))));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const auto shape,
      AxesOfColumn(parameters.get(), "shape", rows.view().shape[0], 0));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const auto axes, AxesOfColumn(parameters.get(), "permutation", 0, 1));
  if (shape.empty()) return ValueError("it names no shape");
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor stored, Reshape(rows, shape));
  return axes.size() <= 1 ? stored : Transpose(stored, axes);
}

}  // namespace

absl::StatusOr<Source> GatherValues(ArrowChunks owner,
                                    std::vector<RowRange> rows, ColumnType type,
                                    const Require& require) {
  NDBRIDGE_ASSIGN_OR_RETURN(const std::vector<int64_t> shape,
                            FlattenLists(rows, type, require));
  std::vector<ChunkValues> parts;
  parts.reserve(rows.size());
  for (const RowRange& range : rows) {
    NDBRIDGE_ASSIGN_OR_RETURN(parts.emplace_back(), FindValues(range, type));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Source source,
                            GatherElements(owner, parts, type, shape, require));
  if (!type.tensor_json.has_value()) return source;
  absl::StatusOr<Tensor> shaped =
      ShapeAsTensors(source.held.tensor, *type.tensor_json);
  if (!shaped.ok())
    return WithContext(shaped.status(), "a column of Arrow tensors");
  source.held.tensor = *std::move(shaped);
  return source;
}

}  // namespace ndbridge::inline v1::internal
