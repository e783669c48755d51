// A part of ndb.h: element types for the floats that are narrower than `float`.
//
// Each type is a plain value that converts to and from `float`, so arithmetic
// on it is done in `float`. A conversion to one of these types rounds once, to
// the nearest value with ties to even, whatever the processor's rounding mode
// is. A value that is too large becomes infinity, or NaN if the type has no
// infinity.
//
// The types also convert to and from other libraries' classes for the same
// dtype. Those conversions keep the bits unchanged.
//
//   ndb::Bfloat16 x = 1.5F;
//   x += x * x;
//   x = Eigen::bfloat16(2);            // From another library's class.
//   auto y = x.as<std::bfloat16_t>();  // To another library's class.
//   x = ndb::Bfloat16::FromBits(x.bits());

#ifndef NDBRIDGE_NDB_FLOATS_H_
#define NDBRIDGE_NDB_FLOATS_H_

#include "ndbridge/ndb/internal/base.h"
#include "ndbridge/ndb/internal/narrow_float.h"

NDBRIDGE_BEGIN_NAMESPACE

// clang-format off
// Generated from the dtype table by tools/generate.py.
using Float16 = internal::NarrowFloat<NDB_FLOAT16, 10, 15, 0x7BFF, internal::kIeee>;
using Bfloat16 = internal::NarrowFloat<NDB_BFLOAT16, 7, 127, 0x7F7F, internal::kIeee>;
using Float8E3M4 = internal::NarrowFloat<NDB_FLOAT8_E3M4, 4, 3, 0x6F, internal::kIeee>;
using Float8E4M3 = internal::NarrowFloat<NDB_FLOAT8_E4M3, 3, 7, 0x77, internal::kIeee>;
using Float8E4M3B11Fnuz = internal::NarrowFloat<NDB_FLOAT8_E4M3B11FNUZ, 3, 11, 0x7F, internal::kNanAtMinusZero>;
using Float8E4M3Fn = internal::NarrowFloat<NDB_FLOAT8_E4M3FN, 3, 7, 0x7E, internal::kNanOnly>;
using Float8E4M3Fnuz = internal::NarrowFloat<NDB_FLOAT8_E4M3FNUZ, 3, 8, 0x7F, internal::kNanAtMinusZero>;
using Float8E5M2 = internal::NarrowFloat<NDB_FLOAT8_E5M2, 2, 15, 0x7B, internal::kIeee>;
using Float8E5M2Fnuz = internal::NarrowFloat<NDB_FLOAT8_E5M2FNUZ, 2, 16, 0x7F, internal::kNanAtMinusZero>;
// End of the generated part.
// clang-format on

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_FLOATS_H_
