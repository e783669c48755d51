// The grids of ggml's IQ1, IQ2 and IQ3 formats. A grid lists the runs of eight
// or four codes, called points, from which a block picks by index.

#ifndef NDBRIDGE_BLOCKS_INTERNAL_GGUF_GRIDS_H_
#define NDBRIDGE_BLOCKS_INTERNAL_GGUF_GRIDS_H_

#include <cstdint>

namespace ndbridge::inline v1::internal {

// Each byte of a point is an int8 code, and the lowest comes first.
struct GgufGrids {
  // Builds them on the first call. Any thread.
  static const GgufGrids& Get();

  uint64_t iq1[2048];  // In eighths, and raised by one: -7, 1 or 9.
  uint64_t iq2_xxs[256];
  uint64_t iq2_xs[512];
  uint64_t iq2_s[1024];
  uint32_t iq3_xxs[256];
  uint32_t iq3_s[512];

 private:
  GgufGrids();
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_BLOCKS_INTERNAL_GGUF_GRIDS_H_
