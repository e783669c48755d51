// Lets you use CUDA's __half, __nv_bfloat16, __nv_fp8_e4m3 and __nv_fp8_e5m2 as
// element types, as in `ndb::Array<__half>`. They also convert to and from the
// matching types of floats.h. This header needs the CUDA toolkit's headers, but
// not its compiler.

#ifndef NDBRIDGE_NDB_CUDA_FLOATS_H_
#define NDBRIDGE_NDB_CUDA_FLOATS_H_

#include <Python.h>  // Python must come before the standard headers.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>

#include "ndbridge/ndb.h"

template <>
inline constexpr int32_t ndbridge::internal::kBuiltInDType<__half> =
    NDB_FLOAT16;
template <>
inline constexpr int32_t ndbridge::internal::kBuiltInDType<__nv_bfloat16> =
    NDB_BFLOAT16;
template <>
inline constexpr int32_t ndbridge::internal::kBuiltInDType<__nv_fp8_e4m3> =
    NDB_FLOAT8_E4M3FN;
template <>
inline constexpr int32_t ndbridge::internal::kBuiltInDType<__nv_fp8_e5m2> =
    NDB_FLOAT8_E5M2;

#endif  // NDBRIDGE_NDB_CUDA_FLOATS_H_
