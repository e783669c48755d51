// Which parts a block tensor has, and checking them. Any thread.

#ifndef NDBRIDGE_BLOCKS_INTERNAL_PARTS_H_
#define NDBRIDGE_BLOCKS_INTERNAL_PARTS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/blocks/internal/formats.h"
#include "ndbridge/convert/block_tensor.h"
#include "ndbridge/core/dtype_set.h"
#include "ndbridge/core/internal/waiter.h"

namespace ndbridge::inline v1::internal {

inline constexpr DTypeSet kScaleDTypes = {
    DType::kFloat16, DType::kBfloat16, DType::kFloat32, DType::kFloat8E8M0Fnu};
inline constexpr DTypeSet kWordDTypes = {DType::kInt32, DType::kUInt32};
inline constexpr DTypeSet kIndexDTypes = {DType::kInt32, DType::kInt64};

// What one part must be like.
struct PartSpec {
  const char* name;
  std::vector<int64_t> shape;
  DTypeSet dtypes;
  bool optional = false;
  // If set, plain bytes are taken too, and relabelled as this.
  std::optional<DType> from_bytes = {};
  // `rows` of the values have `items` of the part's first axis. With 0 rows,
  // all of the part serves every row.
  int64_t rows = 1;
  int64_t items = 1;
  // One item describes all of those rows, so it also serves some of them.
  bool describes = false;
  // The items lie along the part's second axis instead.
  bool transposed = false;
};

struct BlockRep {
  int64_t size() const { return TensorView{.shape = shape.span()}.size(); }
  const Tensor* Find(std::string_view name) const;

  const BlockFormat* format;
  Dims shape;
  Dims block_shape;
  int bits = 0;  // Of GPTQ's and AWQ's codes.
  // What a block_shape beside a `g_idx` said, or 0. It is only checked.
  int64_t stated_group_size = 0;
  std::vector<PartSpec> specs = {};
  std::vector<BlockPart> parts = {};  // In the order of the specs.
};

struct BlockAccess {
  static const BlockRep* Get(const BlockTensor& blocks) {
    return blocks.rep_.get();
  }
  static BlockTensor Adopt(BlockRep rep) {
    BlockTensor blocks;
    blocks.rep_ = std::make_shared<BlockRep>(std::move(rep));
    return blocks;
  }
};

// A rep without parts. `given` is only looked at, for what a format leaves
// open.
absl::StatusOr<BlockRep> DescribeBlocks(std::string_view format,
                                        const Dims& shape,
                                        const Dims& block_shape,
                                        absl::Span<const BlockPart> given);

// `given` in the form of `spec`.
absl::StatusOr<Tensor> FitPart(const Tensor& given, const PartSpec& spec,
                               Waiter waiter);

// BlockTensor::Make, without CheckGroups.
absl::StatusOr<BlockTensor> MakeBlocks(std::string_view format,
                                       const Dims& shape,
                                       absl::Span<const BlockPart> parts,
                                       const Dims& block_shape, Waiter waiter);

// Reads all of a `g_idx`, if the host can do that now. Its groups must exist,
// and be of the stated size. Decoding checks again that they exist, since the
// memory is shared and may change.
absl::Status CheckGroups(const BlockTensor& blocks);

// The group of each input feature: a checked copy of part `g_idx`, which is on
// the host.
absl::StatusOr<std::vector<int32_t>> ReadGroups(const BlockRep& rep);

absl::Status NullBlocksError();

// Rounds up. `count` is not negative, and `size` is positive.
constexpr int64_t BlockCount(int64_t count, int64_t size) {
  return count / size + (count % size != 0 ? 1 : 0);
}

// The 32-bit words that so many codes fill.
constexpr int64_t WordCount(int64_t codes, int bits) {
  return codes / 32 * bits + BlockCount(codes % 32 * bits, 32);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_BLOCKS_INTERNAL_PARTS_H_
