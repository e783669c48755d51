#include "ndbridge/python/internal/frameworks/arrow/nulls.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "ndbridge/core/dims.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/platform/internal/arithmetic.h"

namespace ndbridge::inline v1::internal {
namespace {

using NullRow = absl::StatusOr<std::optional<int64_t>>;

NullRow SearchLevel(const ArrowType& type, const ArrowChunk& chunk,
                    int64_t first, int64_t count, size_t depth);

// `start` includes the chunk's offset, here and below.
std::optional<int64_t> SearchBitmap(const ArrowChunk& chunk, int64_t start,
                                    int64_t count) {
  if (chunk.null_count == 0 || chunk.buffer_count < 1 ||
      chunk.buffers == nullptr || chunk.buffers[0] == nullptr) {
    return std::nullopt;
  }
  for (int64_t i = 0; i < count; ++i) {
    if (!BitAt(chunk.buffers[0], start + i)) return i;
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
  NullRow found = SearchLevel(inner, *values, 0, values->length, depth + 1);
  if (!found.ok() || !found->has_value()) return found;
  for (int64_t i = 0; i < count; ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(const int64_t index,
                              LookUp(chunk, encoding, start + i));
    NDBRIDGE_ASSIGN_OR_RETURN(const std::optional<int64_t> null,
                              SearchLevel(inner, *values, index, 1, depth + 1));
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
                              SearchLevel(*type.children[i], *chunk.children[i],
                                          first, items, depth + 1));
    if (item.has_value()) row = *item / size;
  }
  return row;
}

NullRow SearchLevel(const ArrowType& type, const ArrowChunk& chunk,
                    int64_t first, int64_t count, size_t depth) {
  if (count == 0) return std::nullopt;
  NDBRIDGE_RETURN_IF_ERROR(CheckRows(chunk, first, count));
  if (type.format == nullptr || depth > 2 * kMaxRank)
    return MalformedChunk("its type is missing or has no end");
  const std::string_view format = type.format;
  if (format == "n") return 0;
  if (format.starts_with("+u")) return std::nullopt;  // It has no bitmap.
  const int64_t start = first + chunk.offset;
  const std::optional<int64_t> own = SearchBitmap(chunk, start, count);
  // What lies under a null means nothing, so the search ends there.
  count = own.value_or(count);
  NullRow inner = std::optional<int64_t>();
  if (const std::optional<Encoding> encoding = EncodingOf(type)) {
    inner = SearchEncoded(type, *encoding, chunk, start, count, depth);
  } else if (const std::optional<int64_t> size =
                 IsStruct(type) ? 1 : ListSizeOf(type)) {
    inner = SearchChildren(type, chunk, *size, start, count, depth);
  }
  return !inner.ok() || inner->has_value() ? inner : own;
}

}  // namespace

NullRow FindNullRow(const ArrowType& type, const ArrowChunk& chunk,
                    int64_t first, int64_t count) {
  return SearchLevel(type, chunk, first, count, 0);
}

}  // namespace ndbridge::inline v1::internal
