// Reading the structs of Arrow's C data interface. Addresses, and the sizes of
// buffers, are taken on trust, since the interface does not give the latter.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_FORMAT_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_ARROW_FORMAT_H_

#include <cstddef>
#include <cstdint>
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

inline bool BitAt(const void* bits, int64_t position) {
  return (static_cast<const uint8_t*>(bits)[position / 8] >> position % 8 &
          1) != 0;
}

// An error unless the chunk has `count` rows from `first`.
absl::Status CheckRows(const ArrowChunk& chunk, int64_t first, int64_t count);

// A frame is a struct of its columns.
bool IsStruct(const ArrowType& type);

// The first null among `count` rows from `first`, counted from `first`. A row
// is null if its own bit says so, and also if a field or an item of it is, or
// the entry of a dictionary or the run that it stands for. Fails if the array
// is malformed. It does not look into unions, or into lists whose lengths vary,
// since those make no tensor.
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

// A column's type, if a tensor can hold it.
struct ColumnType {
  enum class Text : uint8_t { kOffsets32, kOffsets64, kViews };

  DType dtype = DType::kString;
  Text text = Text::kViews;          // How strings are stored.
  bool bits = false;                 // Whether booleans are, eight to a byte.
  std::vector<int64_t> list_sizes;   // Outermost first.
  std::optional<Encoding> encoding;  // Of the innermost level.
  // For a column of tensors, the JSON that gives their shape.
  std::optional<std::string> tensor_json;
};
std::optional<ColumnType> ReadColumnType(const ArrowType& type);

// The values of a chunk, which are a run of those of its innermost child.
struct ChunkValues {
  const ArrowChunk* leaf;
  int64_t first;  // It includes the offset of `encoded`, or else of `leaf`.
  int64_t count;
  const ArrowChunk* encoded;  // Null, or the child whose rows stand for `leaf`.
};
absl::StatusOr<ChunkValues> FindValues(const ArrowChunk& chunk,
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
