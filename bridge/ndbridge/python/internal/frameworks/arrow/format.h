// Reading the structs of Arrow's C data interface. Addresses, and the sizes of
// buffers, are taken on trust, since the interface does not give the latter.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_FORMAT_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_FORMAT_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

// The interface fixes the layout of these three.

struct ArrowType {
  const char* format;
  const char* name;
  const char* metadata;
  int64_t flags;
  int64_t child_count;
  ArrowType** children;
  ArrowType* dictionary;
  void (*release)(ArrowType*);
  void* context;
};

struct ArrowChunk {
  int64_t length;
  int64_t null_count;  // -1 if unknown.
  int64_t offset;
  int64_t buffer_count;
  int64_t child_count;
  const void** buffers;
  ArrowChunk** children;
  ArrowChunk* dictionary;
  void (*release)(ArrowChunk*);
  void* context;
};

struct ArrowStream {
  int (*get_type)(ArrowStream*, ArrowType*);
  int (*get_next)(ArrowStream*, ArrowChunk*);
  const char* (*get_last_error)(ArrowStream*);
  void (*release)(ArrowStream*);
  void* context;
};

// Owns one of them. A release may take the GIL, so destroy it with the GIL.
template <class Struct>
struct ArrowOwner : Struct {
  ArrowOwner() : Struct{} {}
  // Leaves `source` released, which is how the interface moves a struct.
  explicit ArrowOwner(Struct& source) : Struct(source) {
    source.release = nullptr;
  }
  ArrowOwner(ArrowOwner&& other) noexcept
      : ArrowOwner(static_cast<Struct&>(other)) {}
  ~ArrowOwner() {
    if (this->release != nullptr) this->release(this);
  }
};

absl::Status MalformedChunk(const char* what);

// A child of a type or a chunk, or null if it has no such child.
template <class Struct>
const Struct* ChildOf(const Struct& parent, int64_t index) {
  return index < parent.child_count && parent.children != nullptr
             ? parent.children[index]
             : nullptr;
}

// Arrow only recommends alignment.
template <class T>
T LoadAt(const void* buffer, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(buffer) + index * sizeof(T),
              sizeof value);
  return value;
}

inline bool BitAt(const void* bits, int64_t position) {
  return (static_cast<const uint8_t*>(bits)[position / 8] >> position % 8 &
          1) != 0;
}

// The bits that are clear for a chunk's nulls, or null if it has none.
inline const void* ValidityOf(const ArrowChunk& chunk) {
  return chunk.null_count == 0 || chunk.buffer_count < 1 ||
                 chunk.buffers == nullptr
             ? nullptr
             : chunk.buffers[0];
}

// An error unless the chunk has `count` rows from `first`.
absl::Status CheckRows(const ArrowChunk& chunk, int64_t first, int64_t count);

// A frame is a struct of its columns.
bool IsStruct(const ArrowType& type);

// Empty unless the type is an extension.
std::optional<std::string_view> ExtensionOf(const ArrowType& type);

// The first null among `count` rows from `first`, counted from `first`. A row
// is null if its own bit says so, and also if a field or an item of it is, or
// the entry of a dictionary or the run that it stands for. Fails if the array
// is malformed. It does not look into unions, which make no tensor, or
// among times, whose nulls become NaT.
absl::StatusOr<std::optional<int64_t>> FindNullRow(const ArrowType& type,
                                                   const ArrowChunk& chunk,
                                                   int64_t first, int64_t count,
                                                   size_t depth = 0);

// A form in which rows only stand for values that are stored elsewhere: as
// indices into a dictionary, or as the ends of runs of equal values.
struct Encoding {
  bool runs;
  DType integers;
};

// One level of lists.
struct ListLevel {
  enum class Form : uint8_t { kFixed, kOffsets, kViews };

  Form form;
  bool wide = false;  // Whether offsets and sizes have 64 bits.
  int64_t size = -1;  // Unless it is fixed, only a row can show it.
};
std::optional<ListLevel> ListLevelOf(const ArrowType& type);

// Consecutive rows of a chunk. `first` does not include the chunk's offset.
struct RowRange {
  const ArrowChunk* chunk;
  int64_t first;
  int64_t count;
};

// An error unless the chunk has those rows, and the buffers and the child that
// lists of that form need.
absl::Status CheckLists(const RowRange& rows, const ListLevel& level);

// The items of one row of a chunk that has passed CheckLists, and whose lists
// vary. Their count is negative if they do not lie in the child.
inline RowRange ItemsOfRow(const ArrowChunk& chunk, const ListLevel& level,
                           int64_t row) {
  const auto load = [&](int buffer, int64_t index) -> int64_t {
    return level.wide ? LoadAt<int64_t>(chunk.buffers[buffer], index)
                      : LoadAt<int32_t>(chunk.buffers[buffer], index);
  };
  const ArrowChunk* child = chunk.children[0];
  const bool views = level.form == ListLevel::Form::kViews;
  const int64_t first = load(1, chunk.offset + row);
  int64_t count =
      views ? load(2, chunk.offset + row) : load(1, chunk.offset + row + 1);
  if (first < 0 || count < 0) return {child, 0, -1};
  if (!views) count -= first;
  return {child, first,
          count > 0 && first > child->length - count ? -1 : count};
}

inline absl::Status MalformedList() {
  return MalformedChunk("the offsets of a list lie outside its values");
}

// A column's type, if a tensor can hold it.
struct ColumnType {
  enum class Text : uint8_t { kOffsets32, kOffsets64, kViews };

  DType dtype = DType::kString;
  Text text = Text::kViews;          // How strings are stored.
  bool bits = false;                 // Whether booleans are, eight to a byte.
  std::vector<ListLevel> lists;      // Outermost first.
  const char* time = nullptr;        // NumPy's name, if `dtype` counts times.
  std::optional<Encoding> encoding;  // Of the innermost level.
  // For a column of tensors, the JSON that gives their shape.
  std::optional<std::string> tensor_json;
};
std::optional<ColumnType> ReadColumnType(const ArrowType& type);

// Consecutive values of a column.
struct ChunkValues {
  const ArrowChunk* leaf;
  int64_t first;  // It includes the offset of `encoded`, or else of `leaf`.
  int64_t count;
  const ArrowChunk* encoded;  // Null, or the child whose rows stand for `leaf`.
};
// `rows` are of the level inside all lists.
absl::StatusOr<ChunkValues> FindValues(const RowRange& rows,
                                       const ColumnType& type);

// Where the value at `index` lies in the leaf's buffers.
absl::StatusOr<int64_t> PositionOf(const ChunkValues& values,
                                   const ColumnType& type, int64_t index);

// It points into the chunk.
absl::StatusOr<std::string_view> StringAt(const ArrowChunk& leaf,
                                          ColumnType::Text text,
                                          int64_t position);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_FORMAT_H_
