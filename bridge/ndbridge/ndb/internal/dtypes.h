// What a compiler must know of each dtype.

#ifndef NDBRIDGE_NDB_INTERNAL_DTYPES_H_
#define NDBRIDGE_NDB_INTERNAL_DTYPES_H_

#include <cstddef>
#include <cstdint>

#include "ndbridge/ndb/internal/base.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

struct DTypeFacts {
  const char* name;
  const char* numpy;  // NumPy's scalar type, with its module.
  size_t itemsize;
};

// Indexed by an ndb_dtype.
// clang-format off
inline constexpr DTypeFacts kDTypeFacts[] = {
  {"", "", 0},
  // Generated from the dtype table by tools/generate.py.
  {"bool", "numpy.bool", 1},
  {"int8", "numpy.int8", 1},
  {"int16", "numpy.int16", 2},
  {"int32", "numpy.int32", 4},
  {"int64", "numpy.int64", 8},
  {"uint8", "numpy.uint8", 1},
  {"uint16", "numpy.uint16", 2},
  {"uint32", "numpy.uint32", 4},
  {"uint64", "numpy.uint64", 8},
  {"float16", "numpy.float16", 2},
  {"float32", "numpy.float32", 4},
  {"float64", "numpy.float64", 8},
  {"complex64", "numpy.complex64", 8},
  {"complex128", "numpy.complex128", 16},
  {"bfloat16", "ml_dtypes.bfloat16", 2},
  {"float8_e3m4", "ml_dtypes.float8_e3m4", 1},
  {"float8_e4m3", "ml_dtypes.float8_e4m3", 1},
  {"float8_e4m3b11fnuz", "ml_dtypes.float8_e4m3b11fnuz", 1},
  {"float8_e4m3fn", "ml_dtypes.float8_e4m3fn", 1},
  {"float8_e4m3fnuz", "ml_dtypes.float8_e4m3fnuz", 1},
  {"float8_e5m2", "ml_dtypes.float8_e5m2", 1},
  {"float8_e5m2fnuz", "ml_dtypes.float8_e5m2fnuz", 1},
  {"float8_e8m0fnu", "ml_dtypes.float8_e8m0fnu", 1},
  {"float6_e2m3fn", "ml_dtypes.float6_e2m3fn", 1},
  {"float6_e3m2fn", "ml_dtypes.float6_e3m2fn", 1},
  {"float4_e2m1fn", "ml_dtypes.float4_e2m1fn", 1},
  {"int2", "ml_dtypes.int2", 1},
  {"int4", "ml_dtypes.int4", 1},
  {"uint2", "ml_dtypes.uint2", 1},
  {"uint4", "ml_dtypes.uint4", 1},
  {"qint8", "numpy.int8", 1},
  {"quint8", "numpy.uint8", 1},
  {"qint16", "numpy.int16", 2},
  {"quint16", "numpy.uint16", 2},
  {"qint32", "numpy.int32", 4},
  {"string", "numpy.object_", 16},
  {"resource", "numpy.void", 1},
  {"int1", "ml_dtypes.int1", 1},
  {"uint1", "ml_dtypes.uint1", 1},
  {"complex32", "ml_dtypes.complex32", 4},
  {"bcomplex32", "ml_dtypes.bcomplex32", 4},
  {"float8_e5m3fnu", "ml_dtypes.float8_e5m3fnu", 1},
  {"float80", "numpy.longdouble", 16},
  {"complex160", "numpy.clongdouble", 32},
  {"binary128", "numpy.longdouble", 16},
  {"complex_binary128", "numpy.clongdouble", 32},
  // End of the generated part.
};
// clang-format on

inline constexpr int32_t kDTypeEnd = sizeof kDTypeFacts / sizeof *kDTypeFacts;

// A dtype that has no row, such as that of a record, has a size of 0.
constexpr DTypeFacts FactsOf(int32_t dtype) {
  return dtype >= 0 && dtype < kDTypeEnd
             ? kDTypeFacts[dtype]
             : DTypeFacts{"generic", "numpy.generic", 0};
}

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_DTYPES_H_
