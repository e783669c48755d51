// The inner loops of the block formats. Counts are in values, unless a comment
// says otherwise.

#ifndef NDBRIDGE_BLOCKS_INTERNAL_BLOCK_LOOPS_H_
#define NDBRIDGE_BLOCKS_INTERNAL_BLOCK_LOOPS_H_

#include <bit>
#include <cstddef>
#include <cstdint>

#include "ndbridge/blocks/internal/formats.h"
#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

// The most values in a tile. It is a multiple of every fixed block.
inline constexpr int64_t kTileValues = 1024;
// The same for a tile that has no float for each value until it is written.
inline constexpr int64_t kLongTileValues = 4 * kTileValues;
// At least so many values of a tile share one scale.
inline constexpr int64_t kScaleStep = 16;
// `expand` works on multiples of this.
inline constexpr int64_t kExpandStep = 32;

// The floats that 16 codes stand for.
struct CodeTable {
  CodeTable() = default;
  explicit CodeTable(const float (&floats)[16]) {
    for (size_t code = 0; code < 16; ++code) {
      values[code] = floats[code];
      for (size_t byte = 0; byte < 4; ++byte)
        planes[byte][code] = std::bit_cast<uint32_t>(floats[code]) >> 8 * byte;
    }
  }

  float values[16] = {};
  alignas(16) uint8_t planes[4][16] = {};  // Their bytes, the lowest first.
};

// A tile of any format, in one of the few forms that they all come down to.
struct Codes {
  enum Source : uint8_t {
    kSigned,  // int8.
    // Two indices into `table` in each byte, the first in its low half. The
    // table's floats must be exact in bfloat16.
    kNibbles,
    kNf4,    // The other way round, with any table, and only for kScale.
    kFloat,  // float32.
    kField,  // `bits` bits of each uint32, from `shift` up, only for kEach.
    // Floats of a byte each, only for kScale, and if `source_of` gives them.
    kE4M3,
    kE5M2,
    kE2M3,
    kE3M2,
  };
  enum Form : uint8_t {
    kScale,       // code * scale
    kZeroFirst,   // (code - offset) * scale
    kEach,        // The same, with a scale and an offset for every value.
    kOffsetLast,  // code * scale - offset, for kSigned with an exact product.
    // kScale for kNibbles or small floats, if every result is exact in
    // bfloat16.
    kExact,
  };

  Source source = kSigned;
  Form form = kScale;
  const void* data = nullptr;
  const float* scales = nullptr;
  const float* offsets = nullptr;
  const CodeTable* table = nullptr;
  int shift = 0;
  int bits = 0;
  // Except with kEach, a scale serves `kScaleStep << scale_shift` values.
  int scale_shift = 0;
  const void* next_data = nullptr;  // With kField, that of the next tile.
};

// Whole rows of a transposed GPTQ matrix, each of whose columns may be in any
// group.
struct ScatteredRows {
  // The rows and the columns are multiples of these.
  static constexpr int64_t kRowStep = 16;
  static constexpr int64_t kColumnStep = 32;

  int64_t rows;
  int64_t columns;
  int bits;            // 4 or 8.
  const char* words;   // The first word of each row, side by side.
  int64_t word_pitch;  // The bytes from those to the rows' next words.
  // For each column, the index at which the rows' scales and zero points begin.
  const int32_t* groups;
  const float* scales;
  const float* zeros;
};

// `transpose_nibbles` works on rows of so many words.
inline constexpr int64_t kNibbleRowWords = 16;

// Both count blocks.
struct GgufLoops {
  // Gives codes for Codes::kSigned, and returns their form.
  using Unpack = Codes::Form (*)(const char* blocks, size_t count, char* codes,
                                 float* scales, float* offsets);

  Unpack unpack;
  // Returns false if a block has no finite scale. Null if there is no encoder.
  bool (*encode)(const float* floats, size_t count, char* blocks);
};

struct BlockLoops {
  // A tile to float32, bfloat16 or float16. Meanwhile it prefetches the memory
  // that lies `ahead` bytes on, where the next tile will go.
  void (*expand)(const Codes& codes, size_t count, DType to, char* destination,
                 int64_t ahead);
  // To the same types, in dense rows. Null on the targets that have no use for
  // it.
  void (*expand_scattered)(const ScatteredRows& rows, DType to,
                           char* destination);
  // How `expand` reads a float of at most a byte. kFloat means that it cannot.
  Codes::Source (*source_of)(DType dtype);

  GgufLoops (*gguf)(Gguf layout);

  // This counts bytes, in which the high nibble comes first.
  void (*encode_nf4)(const float* floats, size_t count, char* bytes);

  // This counts words, of eight codes each.
  void (*unpack_awq)(const char* words, size_t count, char* codes);

  // Copies `count` times eight rows, which are `pitch` bytes apart, to dense
  // ones. In each column of eight words, nibble `i` of word `k` changes places
  // with nibble `k` of word `i`. It may work in place.
  void (*transpose_nibbles)(const char* rows, int64_t pitch, size_t count,
                            char* dense);

  // One code from each word. If it does not fit, its rest is in the word that
  // lies `next_row` bytes on.
  void (*unpack_gptq)(const char* words, int64_t next_row, int shift, int bits,
                      size_t count, float* codes);

  // Looks each index up in `table`, which has `size` floats and room for
  // kExpandStep more. `count` is a multiple of kExpandStep.
  void (*gather)(const float* table, size_t size, const int32_t* indices,
                 size_t count, float* found);

  // For each block, of which the first has `first` values left, raises `above`
  // to its largest value and `below` to the magnitude of its smallest. The two
  // may be the same. Returns false if a value is not finite.
  bool (*widen_extremes)(const float* floats, size_t count, size_t first,
                         size_t block, float* above, float* below);
};

// Those of the same target as ActiveLoops(). Any thread.
const BlockLoops& ActiveBlockLoops();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_BLOCKS_INTERNAL_BLOCK_LOOPS_H_
