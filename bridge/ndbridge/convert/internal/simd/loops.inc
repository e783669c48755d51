// Part of kernels.cc: the kernels that are plain loops, which the compiler
// vectorizes for the current target.

#include "ndbridge/convert/internal/simd/casts.inc"
#include "ndbridge/convert/internal/simd/packing.inc"

constexpr Kernels WithLoops(Kernels kernels, const char* target) {
  kernels.target = target;
  kernels.cast = FindCast;
  kernels.to_odd_float = FindToOddFloat;
  kernels.narrow = FindNarrow;
  kernels.widen = FindWiden;
  kernels.quantize = FindQuantize;
  kernels.dequantize = FindDequantize;
  kernels.round = FindRound;
  kernels.pack = Pack;
  kernels.unpack = Unpack;
  return kernels;
}
