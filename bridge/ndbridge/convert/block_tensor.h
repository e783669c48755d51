// Quantized weights whose values come in blocks, each with a scale of its own.
// docs/blocks.md describes the formats and their parts.

#ifndef NDBRIDGE_CONVERT_BLOCK_TENSOR_H_
#define NDBRIDGE_CONVERT_BLOCK_TENSOR_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/dims.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1 {

namespace internal {
struct BlockRep;
struct BlockAccess;
}  // namespace internal

// One of the tensors that store a BlockTensor, with the name that the format
// gives it, such as "scales".
struct BlockPart {
  std::string_view name;
  Tensor tensor;
};

// A tensor in a block format. It consists of the format's name, the shape of
// the decoded values, and a few ordinary tensors, called parts, that hold the
// encoded data.
//
// A BlockTensor is immutable, and its copies share the parts. Any thread may
// use, copy or destroy it. A default-constructed or moved-from BlockTensor is
// null: it has no format and no parts, and every function that returns a status
// fails on it.
class BlockTensor {
 public:
  // Makes a BlockTensor from `parts`, which may be on any device. It shares
  // their memory, and copies only a part that is misaligned or not in C order.
  // `shape` is the shape of the decoded values. `block_shape` is for the
  // formats that do not fix the shape of a block.
  //
  // Fails with InvalidArgument for an unknown format, and for a part that is
  // missing, unknown, or of the wrong dtype or shape, or that has a scale of
  // its own. The error names the part. It also fails if the parts contradict
  // `block_shape`, or if they leave it in doubt and none is given.
  static absl::StatusOr<BlockTensor> Make(std::string_view format,
                                          const Dims& shape,
                                          absl::Span<const BlockPart> parts,
                                          const Dims& block_shape = {});

  BlockTensor() = default;
  explicit operator bool() const { return rep_ != nullptr; }

  // The results of these four accessors are valid while any copy of this object
  // lives. block_shape() is empty if the format fixes the shape of a block.
  // Each part is in C order, with the dtype and shape that its format
  // specifies.
  std::string_view format() const;
  absl::Span<const int64_t> shape() const;
  absl::Span<const int64_t> block_shape() const;
  absl::Span<const BlockPart> parts() const;

  // Returns the part called `name`, or a null Tensor if there is none.
  Tensor part(std::string_view name) const;

  // The total size of the parts, in bytes.
  int64_t nbytes() const;

  // Returns the slice `[start:stop]` of the first axis. It copies only for the
  // formats whose names end in ".t". The bounds mean what they do in Python.
  // Fails with InvalidArgument if the slice would cut through a block.
  absl::StatusOr<BlockTensor> Rows(int64_t start, int64_t stop) const;

 private:
  friend struct internal::BlockAccess;

  std::shared_ptr<const internal::BlockRep> rep_;
};

// Returns the weight of one layer of a checkpoint, in the shape (out_features,
// in_features). `tensors` are the layer's, named as in the file but without the
// layer's own name. `settings` is JSON: config.json, its `quantization_config`,
// or the attributes of a MatMulNBits node. The result shares the weight's
// codes, and borrows nothing. May be called on any thread.
//
// Fails with InvalidArgument, and names the cause, for a setting or a tensor
// that is missing, that contradicts another, or that is unknown and so might
// change the values. It also fails as BlockTensor::Make does.
absl::StatusOr<BlockTensor> LayerBlocks(absl::Span<const BlockPart> tensors,
                                        std::string_view settings);

// Returns the names of all block formats. The strings are static. May be called
// on any thread.
absl::Span<const char* const> BlockFormats();

// Decodes `blocks` into a new tensor. The values are computed in float32 and
// then cast to `dtype`, which must be float16, bfloat16, float32 or float64.
// May be called on any thread.
//
// Fails with InvalidArgument if the CPU cannot read a part, with OutOfRange if
// the `g_idx` part names a group that does not exist, and as Tensor::Wait and
// Tensor::Allocate do.
absl::StatusOr<Tensor> DequantizeBlocks(const BlockTensor& blocks,
                                        DType dtype = DType::kFloat32);

// Like DequantizeBlocks, but writes to `destination`. The destination must have
// the shape of `blocks` and must not overlap a part, but may have any strides.
// The arguments are checked before anything is written. Only a lack of memory,
// or a `g_idx` that changes meanwhile, can leave it partly written.
absl::Status DequantizeBlocksInto(const TensorView& destination,
                                  const BlockTensor& blocks);

// Options of QuantizeBlocks, each of which applies only to some formats.
struct BlockOptions {
  // The dtype in which "linear" stores its values. The default is int8.
  std::optional<DType> dtype = {};
  // The shape of one block, for "linear" and "nf4".
  Dims block_shape = {};
  // Parts to use as given, instead of computing them: `scales` and
  // `zero_points` for "linear", or `global_scale` for "nvfp4".
  std::vector<BlockPart> parts = {};
};

// Encodes a CPU tensor of floats in `format`, into newly allocated parts. May
// be called on any thread. Fails as BlockTensor::Make does, and for a format
// that ndbridge can only decode. It also fails for a tensor that has a scale,
// and for a value that is NaN or infinite. If `options` gives the scales, an
// infinity is clamped instead, and fp8 values keep a NaN.
absl::StatusOr<BlockTensor> QuantizeBlocks(const Tensor& tensor,
                                           std::string_view format,
                                           const BlockOptions& options = {});

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CONVERT_BLOCK_TENSOR_H_
