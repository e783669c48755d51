#include "ndbridge/python/internal/frameworks/arrow/format.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/strings/numbers.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/platform/internal/arithmetic.h"

namespace ndbridge::inline v1::internal {
namespace {

struct ArrowLeaf {
  std::string_view format;
  DType dtype;
  ColumnType::Text text = {};
  const char* time = nullptr;
};

constexpr ArrowLeaf kArrowLeaves[] = {
    {"b", DType::kBool},
    {"c", DType::kInt8},
    {"C", DType::kUInt8},
    {"s", DType::kInt16},
    {"S", DType::kUInt16},
    {"i", DType::kInt32},
    {"I", DType::kUInt32},
    {"l", DType::kInt64},
    {"L", DType::kUInt64},
    {"e", DType::kFloat16},
    {"f", DType::kFloat32},
    {"g", DType::kFloat64},
    {"tdD", DType::kInt32, {}, "datetime64[D]"},
    {"tdm", DType::kInt64, {}, "datetime64[ms]"},
    {"tss:", DType::kInt64, {}, "datetime64[s]"},
    {"tsm:", DType::kInt64, {}, "datetime64[ms]"},
    {"tsu:", DType::kInt64, {}, "datetime64[us]"},
    {"tsn:", DType::kInt64, {}, "datetime64[ns]"},
    {"tDs", DType::kInt64, {}, "timedelta64[s]"},
    {"tDm", DType::kInt64, {}, "timedelta64[ms]"},
    {"tDu", DType::kInt64, {}, "timedelta64[us]"},
    {"tDn", DType::kInt64, {}, "timedelta64[ns]"},
    {"u", DType::kString, ColumnType::Text::kOffsets32},
    {"z", DType::kString, ColumnType::Text::kOffsets32},
    {"U", DType::kString, ColumnType::Text::kOffsets64},
    {"Z", DType::kString, ColumnType::Text::kOffsets64},
    {"vu", DType::kString, ColumnType::Text::kViews},
    {"vz", DType::kString, ColumnType::Text::kViews}};

// Metadata is a count of pairs, and then each key and value after its length.
std::optional<std::string_view> FindMetadata(const ArrowType& type,
                                             std::string_view wanted) {
  const char* next = type.metadata;
  if (next == nullptr) return std::nullopt;
  const auto number = [&next] {
    next += sizeof(int32_t);
    return std::max(LoadAt<int32_t>(next - sizeof(int32_t), 0), 0);
  };
  const auto text = [&] {
    const size_t size = number();
    next += size;
    return std::string_view(next - size, size);
  };
  for (int32_t pairs = number(); pairs > 0; --pairs) {
    const std::string_view key = text();
    const std::string_view value = text();
    if (key == wanted) return value;
  }
  return std::nullopt;
}

const ArrowLeaf* FindLeaf(const ArrowType* type) {
  if (type == nullptr || type->format == nullptr) return nullptr;
  for (const ArrowLeaf& leaf : kArrowLeaves) {
    if (leaf.format == type->format) return &leaf;
  }
  return nullptr;
}

// Negative if it does not fit.
int64_t IntegerAt(const ArrowChunk& chunk, DType dtype, int64_t position) {
  const void* buffer = chunk.buffers[1];
  switch (dtype) {
    case DType::kInt8:
      return LoadAt<int8_t>(buffer, position);
    case DType::kUInt8:
      return LoadAt<uint8_t>(buffer, position);
    case DType::kInt16:
      return LoadAt<int16_t>(buffer, position);
    case DType::kUInt16:
      return LoadAt<uint16_t>(buffer, position);
    case DType::kInt32:
      return LoadAt<int32_t>(buffer, position);
    case DType::kUInt32:
      return LoadAt<uint32_t>(buffer, position);
    default:
      return LoadAt<int64_t>(buffer, position);
  }
}

// For a chunk of numbers or strings, of which `count` are read.
absl::Status CheckBuffers(const ArrowChunk& leaf, DType dtype, int64_t count) {
  if (leaf.buffer_count < (dtype == DType::kString ? 3 : 2) ||
      leaf.buffers == nullptr || (count != 0 && leaf.buffers[1] == nullptr)) {
    return MalformedChunk("a buffer is missing");
  }
  return absl::OkStatus();
}

// A view is a length, and then up to 12 bytes, or else where to find them. The
// chunk's last buffer has the sizes of those before it.
std::optional<std::string_view> ViewedString(const ArrowChunk& leaf,
                                             int64_t index) {
  const char* view = static_cast<const char*>(leaf.buffers[1]) + 16 * index;
  const int64_t size = LoadAt<int32_t>(view, 0);
  if (size < 0) return std::nullopt;
  if (size <= 12) return std::string_view(view + 4, size);
  const int64_t buffer = LoadAt<int32_t>(view, 2);
  const int64_t start = LoadAt<int32_t>(view, 3);
  if (buffer < 0 || buffer >= leaf.buffer_count - 3 || start < 0 ||
      start + size >
          LoadAt<int64_t>(leaf.buffers[leaf.buffer_count - 1], buffer)) {
    return std::nullopt;
  }
  return std::string_view(
      static_cast<const char*>(leaf.buffers[2 + buffer]) + start, size);
}

template <class Offset>
std::optional<std::string_view> OffsetString(const ArrowChunk& leaf,
                                             int64_t index) {
  const int64_t start = LoadAt<Offset>(leaf.buffers[1], index);
  const int64_t end = LoadAt<Offset>(leaf.buffers[1], index + 1);
  if (start == end) return std::string_view();
  if (start < 0 || end < start || leaf.buffers[2] == nullptr)
    return std::nullopt;
  return std::string_view(static_cast<const char*>(leaf.buffers[2]) + start,
                          end - start);
}

std::optional<Encoding> EncodingOf(const ArrowType& type) {
  const bool runs = type.dictionary == nullptr;
  if (runs &&
      (type.format == nullptr || type.format != std::string_view("+r") ||
       ChildOf(type, 1) == nullptr)) {
    return std::nullopt;
  }
  const ArrowLeaf* leaf = FindLeaf(runs ? ChildOf(type, 0) : &type);
  if (leaf == nullptr || (Info(leaf->dtype).kind != DTypeKind::kSigned &&
                          Info(leaf->dtype).kind != DTypeKind::kUnsigned)) {
    return std::nullopt;
  }
  return Encoding{runs, leaf->dtype};
}

// The values of a type that has an encoding, and of a chunk of that type.
const ArrowType& EncodedType(const ArrowType& type) {
  return type.dictionary != nullptr ? *type.dictionary : *type.children[1];
}

absl::StatusOr<const ArrowChunk*> EncodedValues(const ArrowChunk& chunk,
                                                const Encoding& encoding) {
  const ArrowChunk* integers = encoding.runs ? ChildOf(chunk, 0) : &chunk;
  const ArrowChunk* values =
      encoding.runs ? ChildOf(chunk, 1) : chunk.dictionary;
  if (integers == nullptr || values == nullptr)
    return MalformedChunk("its dictionary or its runs are missing");
  NDBRIDGE_RETURN_IF_ERROR(CheckRows(*integers, 0, 0));
  NDBRIDGE_RETURN_IF_ERROR(CheckRows(*values, 0, 0));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckBuffers(*integers, encoding.integers, integers->length));
  return values;
}

// The row of those values for a `position`, which includes the chunk's offset.
// The chunk has passed EncodedValues.
absl::StatusOr<int64_t> LookUp(const ArrowChunk& chunk,
                               const Encoding& encoding, int64_t position) {
  if (!encoding.runs) {
    const int64_t index = IntegerAt(chunk, encoding.integers, position);
    if (index >= 0 && index < chunk.dictionary->length) return index;
    return MalformedChunk("an index lies outside its dictionary");
  }
  // The first run that ends after the position.
  const ArrowChunk& ends = *chunk.children[0];
  int64_t low = 0;
  for (int64_t high = ends.length; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    if (IntegerAt(ends, encoding.integers, ends.offset + middle) > position) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  if (low < std::min(ends.length, chunk.children[1]->length)) return low;
  return MalformedChunk("a row lies after its last run");
}

using NullRow = absl::StatusOr<std::optional<int64_t>>;

// `start` includes the chunk's offset, here and below.
std::optional<int64_t> SearchBitmap(const ArrowChunk& chunk, int64_t start,
                                    int64_t count) {
  const void* bits = ValidityOf(chunk);
  for (int64_t i = 0; bits != nullptr && i < count; ++i) {
    if (!BitAt(bits, start + i)) return i;
  }
  return std::nullopt;
}

// A null among the values matters only if a row stands for it.
NullRow SearchEncoded(const ArrowType& type, const Encoding& encoding,
                      const ArrowChunk& chunk, int64_t start, int64_t count,
                      size_t depth) {
  NDBRIDGE_ASSIGN_OR_RETURN(const ArrowChunk* values,
                            EncodedValues(chunk, encoding));
  const ArrowType& inner = EncodedType(type);
  NullRow found = FindNullRow(inner, *values, 0, values->length, depth + 1);
  if (!found.ok() || !found->has_value()) return found;
  for (int64_t i = 0; i < count; ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(const int64_t index,
                              LookUp(chunk, encoding, start + i));
    NDBRIDGE_ASSIGN_OR_RETURN(const std::optional<int64_t> null,
                              FindNullRow(inner, *values, index, 1, depth + 1));
    if (null.has_value()) return i;
  }
  return std::nullopt;
}

// Each row has `size` items in every child.
NullRow SearchChildren(const ArrowType& type, const ArrowChunk& chunk,
                       int64_t size, int64_t start, int64_t count,
                       size_t depth) {
  std::optional<int64_t> row;
  for (int64_t i = 0; i < type.child_count; ++i) {
    int64_t first = 0;
    int64_t items = 0;
    if (ChildOf(type, i) == nullptr || ChildOf(chunk, i) == nullptr ||
        MulOverflows(start, size, &first) ||
        MulOverflows(row.value_or(count), size, &items)) {
      return MalformedChunk("the values of its lists or fields are missing");
    }
    NDBRIDGE_ASSIGN_OR_RETURN(const std::optional<int64_t> item,
                              FindNullRow(*type.children[i], *chunk.children[i],
                                          first, items, depth + 1));
    if (item.has_value()) row = *item / size;
  }
  return row;
}

// For lists that vary. Rows whose items are consecutive are searched together.
NullRow SearchLists(const ArrowType& items, const ListLevel& level,
                    const RowRange& rows, size_t depth) {
  NDBRIDGE_RETURN_IF_ERROR(CheckLists(rows, level));
  const ArrowChunk& child = *rows.chunk->children[0];
  if (items.dictionary == nullptr && FindLeaf(&items) != nullptr &&
      ValidityOf(child) == nullptr) {
    return std::nullopt;
  }
  const auto items_of = [&](int64_t row) {
    return ItemsOfRow(*rows.chunk, level, rows.first + row);
  };
  for (int64_t row = 0, end = 0; row < rows.count; row = end) {
    RowRange all = {&child, items_of(row).first, 0};
    for (; end < rows.count; ++end) {
      const RowRange next = items_of(end);
      if (next.count < 0) return MalformedList();
      if (next.first != all.first + all.count) break;
      all.count += next.count;
    }
    NDBRIDGE_ASSIGN_OR_RETURN(
        const std::optional<int64_t> item,
        FindNullRow(items, child, all.first, all.count, depth + 1));
    if (!item.has_value()) continue;
    for (int64_t left = *item; (left -= items_of(row).count) >= 0;) ++row;
    return row;
  }
  return std::nullopt;
}

bool HoldsTimes(const ArrowType& type) {
  const ArrowLeaf* leaf =
      FindLeaf(EncodingOf(type).has_value() ? &EncodedType(type) : &type);
  return leaf != nullptr && leaf->time != nullptr;
}

}  // namespace

absl::Status MalformedChunk(const char* what) {
  return ValueError("the Arrow array is malformed: ", what);
}

absl::Status CheckRows(const ArrowChunk& chunk, int64_t first, int64_t count) {
  // Elements have at most 16 bytes.
  constexpr int64_t kLimit = INT64_MAX / 64;
  if (chunk.offset < 0 || chunk.offset > kLimit || chunk.length < 0 ||
      chunk.length > kLimit || first > chunk.length - count) {
    return MalformedChunk("a length or an offset is out of range");
  }
  return absl::OkStatus();
}

bool IsStruct(const ArrowType& type) {
  return type.format != nullptr && type.format == std::string_view("+s");
}

std::optional<std::string_view> ExtensionOf(const ArrowType& type) {
  return FindMetadata(type, "ARROW:extension:name");
}

std::optional<ListLevel> ListLevelOf(const ArrowType& type) {
  using enum ListLevel::Form;
  if (type.format == nullptr || type.child_count != 1 ||
      ChildOf(type, 0) == nullptr) {
    return std::nullopt;
  }
  const std::string_view format = type.format;
  const bool wide = format.ends_with('L');
  if (format == "+l" || format == "+L") return ListLevel{kOffsets, wide};
  if (format == "+vl" || format == "+vL") return ListLevel{kViews, wide};
  if (int64_t size = 0; format.starts_with("+w:") &&
                        absl::SimpleAtoi(type.format + 3, &size) && size >= 0) {
    return ListLevel{kFixed, false, size};
  }
  return std::nullopt;
}

absl::Status CheckLists(const RowRange& rows, const ListLevel& level) {
  const ArrowChunk& chunk = *rows.chunk;
  NDBRIDGE_RETURN_IF_ERROR(CheckRows(chunk, rows.first, rows.count));
  if (ChildOf(chunk, 0) == nullptr)
    return MalformedChunk("the values of its lists are missing");
  const int last = level.form == ListLevel::Form::kViews ? 2 : 1;
  if (level.form != ListLevel::Form::kFixed &&
      (chunk.buffer_count <= last || chunk.buffers == nullptr ||
       chunk.buffers[1] == nullptr || chunk.buffers[last] == nullptr)) {
    return MalformedChunk("a buffer is missing");
  }
  return CheckRows(*chunk.children[0], 0, 0);
}

NullRow FindNullRow(const ArrowType& type, const ArrowChunk& chunk,
                    int64_t first, int64_t count, size_t depth) {
  if (count == 0) return std::nullopt;
  NDBRIDGE_RETURN_IF_ERROR(CheckRows(chunk, first, count));
  if (type.format == nullptr || depth > 2 * kMaxRank)
    return MalformedChunk("its type is missing or has no end");
  const std::string_view format = type.format;
  if (format == "n") return 0;
  if (format.starts_with("+u")) return std::nullopt;  // It has no bitmap.
  if (HoldsTimes(type)) return std::nullopt;
  const int64_t start = first + chunk.offset;
  const std::optional<int64_t> own = SearchBitmap(chunk, start, count);
  // What lies under a null means nothing, so the search ends there.
  count = own.value_or(count);
  NullRow inner = std::optional<int64_t>();
  if (const std::optional<Encoding> encoding = EncodingOf(type)) {
    inner = SearchEncoded(type, *encoding, chunk, start, count, depth);
  } else if (IsStruct(type)) {
    inner = SearchChildren(type, chunk, 1, start, count, depth);
  } else if (const std::optional<ListLevel> level = ListLevelOf(type)) {
    inner = level->form == ListLevel::Form::kFixed
                ? SearchChildren(type, chunk, level->size, start, count, depth)
                : SearchLists(*type.children[0], *level, {&chunk, first, count},
                              depth);
  }
  return !inner.ok() || inner->has_value() ? inner : own;
}

std::optional<ColumnType> ReadColumnType(const ArrowType& type) {
  ColumnType column;
  for (const ArrowType* level = &type; column.lists.size() < kMaxRank;) {
    const ArrowLeaf* leaf =
        level->dictionary == nullptr ? FindLeaf(level) : nullptr;
    // An extension gives its storage another meaning.
    if (const auto name = ExtensionOf(*level)) {
      if (*name == "arrow.bool8" && leaf != nullptr &&
          leaf->dtype == DType::kInt8) {
        column.dtype = DType::kBool;
        return column;
      }
      if (level != &type || *name != "arrow.fixed_shape_tensor") break;
      column.tensor_json =
          FindMetadata(type, "ARROW:extension:metadata").value_or("");
    }
    if (leaf != nullptr) {
      column.dtype = leaf->dtype;
      column.text = leaf->text;
      column.time = leaf->time;
      column.bits = leaf->dtype == DType::kBool;
      return column;
    }
    if (column.encoding.has_value()) break;
    if (column.encoding = EncodingOf(*level); column.encoding.has_value()) {
      level = &EncodedType(*level);
    } else if (const std::optional<ListLevel> list = ListLevelOf(*level)) {
      column.lists.push_back(*list);
      level = level->children[0];
    } else {
      break;
    }
  }
  return std::nullopt;
}

absl::StatusOr<ChunkValues> FindValues(const RowRange& rows,
                                       const ColumnType& type) {
  NDBRIDGE_RETURN_IF_ERROR(CheckRows(*rows.chunk, rows.first, rows.count));
  ChunkValues values = {rows.chunk, rows.chunk->offset + rows.first, rows.count,
                        nullptr};
  if (type.encoding.has_value()) {
    values.encoded = values.leaf;
    NDBRIDGE_ASSIGN_OR_RETURN(values.leaf,
                              EncodedValues(*values.encoded, *type.encoding));
  }
  NDBRIDGE_RETURN_IF_ERROR(
      CheckBuffers(*values.leaf, type.dtype, values.count));
  return values;
}

absl::StatusOr<int64_t> PositionOf(const ChunkValues& values,
                                   const ColumnType& type, int64_t index) {
  if (!type.encoding.has_value()) return values.first + index;
  NDBRIDGE_ASSIGN_OR_RETURN(
      const int64_t row,
      LookUp(*values.encoded, *type.encoding, values.first + index));
  return values.leaf->offset + row;
}

absl::StatusOr<std::string_view> StringAt(const ArrowChunk& leaf,
                                          ColumnType::Text text,
                                          int64_t position) {
  const auto read = text == ColumnType::Text::kViews ? ViewedString
                    : text == ColumnType::Text::kOffsets32
                        ? OffsetString<int32_t>
                        : OffsetString<int64_t>;
  if (const auto string = read(leaf, position)) return *string;
  return MalformedChunk("a string lies outside its buffer");
}

}  // namespace ndbridge::inline v1::internal
