// The inner loops, compiled once for each SIMD target. Every pointer may be
// misaligned, and no loop touches a byte outside its elements' extent.

#ifndef NDBRIDGE_CONVERT_INTERNAL_LOOPS_H_
#define NDBRIDGE_CONVERT_INTERNAL_LOOPS_H_

#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "ndbridge/convert/copy.h"
#include "ndbridge/core/dtype.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/platform/internal/processor.h"

namespace ndbridge::inline v1::internal {

// What a step needs beside its data. Each reads only its own fields.
struct StepParameters {
  bool saturate;
  Rounding round;  // For e8m0.
  int bits;        // Of an integer that may be narrower than its C++ type.
  int32_t min;     // The range of a quantized integer.
  int32_t max;
  const float* scales;
  const int32_t* zero_points;
  bool per_element;  // Whether those two advance with the elements.
  bool may_stream;   // The destination is not new, as in Conversion.
  bool refuse_nan;   // When quantizing to a float type that has none.
};

// Converts `count` dense elements. Returns false if an integer does not fit, or
// if a NaN is quantized to a type that has none.
using Step = bool (*)(const char* source, char* destination, size_t count,
                      const StepParameters& parameters);

// Multiplies a time by `multiplier / divisor`, either of which is 0 if it is
// beyond int64. An exact quotient is `(time >> shift) * inverse`, modulo 2^64.
// For any other time, and for one whose result would overflow, the size of that
// product is above `limit`.
struct TimeScale {
  int64_t multiplier;
  int64_t divisor;
  int shift = 0;
  uint64_t inverse = 1;
  int64_t limit = 0;
};

// One side of a two-dimensional copy, with strides in bytes.
struct Plane {
  char* data;
  int64_t row;
  int64_t column;
};

// Rows that are a multiple of this apart evict each other from the caches.
inline constexpr int64_t kConflictingStride = 1024;

// Copies `rows` x `columns` elements between planes that do not overlap.
using Move = void (*)(Plane destination, Plane source, int64_t rows,
                      int64_t columns);

struct Loops {
  const char* target;
  VectorLevel level;  // Of the Highway target that it is built on: never kSve.

  // From a real type that C++ has to another; null for a pair that is never
  // needed.
  Step (*cast)(DType from, DType to);
  // To float32 with round-to-odd, after which rounding again is still exact.
  Step (*to_odd_float)(DType from);
  // Between float32 and a narrower float.
  Step (*encode)(DType to);
  Step (*decode)(DType from);
  // Between padded sub-byte integers and 8-bit ones of the same sign.
  Step (*narrow)(bool is_signed);
  Step (*widen)(bool is_signed);
  // Between float32 and integers of 8 to 32 bits. With float32 for the
  // integers, these only divide or multiply by the scale.
  Step (*quantize)(DType to);
  Step (*dequantize)(DType from);
  // From float32 or float64 to an integer type that C++ has, to the nearest
  // value or towards zero. The values must fit in `bits`.
  Step (*round)(DType from, DType to, bool truncate);
  Step (*swap)(DType dtype);  // Not complex.
  // Keeps NaT. Returns false unless each other result is exact. It may work in
  // place.
  bool (*rescale)(const char* source, char* destination, size_t count,
                  TimeScale scale);

  Move (*move)(int itemsize);
  // Adds each of `rows` dense rows to the one row of `totals`. The terms are
  // float32, or a type of 64 bits. The totals have 64 bits. Returns false if an
  // integer overflows.
  bool (*add_rows)(DType term, char* totals, const char* terms, int64_t rows,
                   int64_t columns);
  // memcpy past the caches. Call `fence` before the result is used.
  void (*stream)(char* destination, const char* source, size_t bytes);
  void (*fence)();

  // Elements [first, first + count) of `packed`. Packing goes upwards: it
  // keeps the bits below `first`, and zeroes the rest of its last byte.
  void (*pack)(int bits, const char* padded, char* packed, int64_t first,
               int64_t count);
  void (*unpack)(int bits, const char* packed, char* padded, int64_t first,
                 int64_t count);
};

// The targets that this machine runs, best first.
absl::Span<const Loops* const> SupportedLoops();

// The best target, unless a test has chosen another.
const Loops& ActiveLoops();
void SetActiveLoops(const Loops* loops);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_LOOPS_H_
