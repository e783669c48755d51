// Integer arithmetic that standard C++20 has no fast form of. Any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_ARITHMETIC_H_
#define NDBRIDGE_PLATFORM_INTERNAL_ARITHMETIC_H_

#include <cstdint>

#include "ndbridge/platform/internal/compiler.h"

#if NDBRIDGE_MSVC
#include "ndbridge/platform/internal/plain_arithmetic.h"
#endif

namespace ndbridge::inline v1::internal {

#if NDBRIDGE_MSVC

using plain::AddOverflows, plain::SubOverflows, plain::MulOverflows;
using plain::ByteSwapped;

#else

// Each stores the result, and returns whether that differs from the exact one.
// The three integer types may differ.
template <class A, class B, class Result>
NDBRIDGE_INLINE bool AddOverflows(A a, B b, Result* result) {
  return __builtin_add_overflow(a, b, result);
}
template <class A, class B, class Result>
NDBRIDGE_INLINE bool SubOverflows(A a, B b, Result* result) {
  return __builtin_sub_overflow(a, b, result);
}
template <class A, class B, class Result>
NDBRIDGE_INLINE bool MulOverflows(A a, B b, Result* result) {
  return __builtin_mul_overflow(a, b, result);
}

NDBRIDGE_INLINE uint16_t ByteSwapped(uint16_t x) {
  return __builtin_bswap16(x);
}
NDBRIDGE_INLINE uint32_t ByteSwapped(uint32_t x) {
  return __builtin_bswap32(x);
}
NDBRIDGE_INLINE uint64_t ByteSwapped(uint64_t x) {
  return __builtin_bswap64(x);
}

#endif

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_ARITHMETIC_H_
