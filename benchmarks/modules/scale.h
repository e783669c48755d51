// The small kernel with which calls are timed.

#ifndef BENCHMARKS_MODULES_SCALE_H_
#define BENCHMARKS_MODULES_SCALE_H_

#include <cstdint>

#include "ndbridge/ndb/kernel.h"

namespace bench {

inline constexpr char kScaleSignature[] = "x[n d], gain[d] -> out[n d]";

inline ndb::Error Scale(ndb::In<float> x, ndb::In<float> gain,
                        ndb::Out<float> out) {
  return ndb::ForEachItem(
      [](auto rows, auto weights, auto result) {
        for (int64_t i = 0; i < rows.length(0); ++i) {
          for (int64_t j = 0; j < rows.length(1); ++j)
            result(i, j) = rows(i, j) * weights(j);
        }
      },
      x, gain, out);
}

}  // namespace bench

#endif  // BENCHMARKS_MODULES_SCALE_H_
