// Decoding and encoding block tensors, for callers that hold the GIL too. Each
// does what the public function does, with long work going through `waiter`.

#ifndef NDBRIDGE_BLOCKS_INTERNAL_CODEC_H_
#define NDBRIDGE_BLOCKS_INTERNAL_CODEC_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "ndbridge/convert/block_tensor.h"
#include "ndbridge/core/internal/waiter.h"

namespace ndbridge::inline v1::internal {

// For a valid `destination`.
absl::Status DecodeBlocksInto(const TensorView& destination,
                              const BlockTensor& blocks, Waiter waiter);

absl::StatusOr<Tensor> DecodeBlocks(const BlockTensor& blocks, DType dtype,
                                    Waiter waiter);

absl::StatusOr<BlockTensor> EncodeBlocks(const Tensor& tensor,
                                         std::string_view format,
                                         const BlockOptions& options,
                                         Waiter waiter);

// LayerBlocks.
absl::StatusOr<BlockTensor> ReadLayer(absl::Span<const BlockPart> tensors,
                                      std::string_view settings, Waiter waiter);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_BLOCKS_INTERNAL_CODEC_H_
