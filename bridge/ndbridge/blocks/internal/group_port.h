// Reads the scales and zero points of GPTQ and AWQ as float32.

#ifndef NDBRIDGE_BLOCKS_INTERNAL_GROUP_PORT_H_
#define NDBRIDGE_BLOCKS_INTERNAL_GROUP_PORT_H_

#include <cstdint>

#include "ndbridge/blocks/internal/parts.h"
#include "ndbridge/blocks/internal/tiles.h"
#include "ndbridge/core/tensor_view.h"

namespace ndbridge::inline v1::internal {

// Threads may share one.
class GroupPort {
 public:
  // `rep` is on the host, and outlives the port.
  explicit GroupPort(const BlockRep& rep);

  // The number of groups.
  int64_t size() const { return zeros_.shape[0]; }

  // Those of at most a tile of output features, from a multiple of 32 on.
  void Read(int64_t group, int64_t first, int64_t count, float* scales,
            float* zeros, TileBuffers& buffers) const;

 private:
  const BlockRep& rep_;
  const TensorView& zeros_;
  FloatPort scales_;
  int64_t features_;
  Step widen_;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_BLOCKS_INTERNAL_GROUP_PORT_H_
