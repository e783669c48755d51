// arithmetic.h in standard C++, for a compiler without GNU's built-in
// functions. Any thread.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_PLAIN_ARITHMETIC_H_
#define NDBRIDGE_PLATFORM_INTERNAL_PLAIN_ARITHMETIC_H_

#include <cstdint>
#include <type_traits>

namespace ndbridge::inline v1::internal::plain {

// An integer of any type, as a sign and a magnitude.
struct Exact {
  template <class Int>
  static constexpr Exact Of(Int value) {
    const auto bits = static_cast<uint64_t>(value);
    if constexpr (std::is_signed_v<Int>) {
      if (value < 0) return {true, 0 - bits};
    }
    return {false, bits};
  }

  // Returns whether the stored value differs from this one.
  template <class Result>
  constexpr bool StoreOverflows(Result* result) const {
    *result = static_cast<Result>(negative ? 0 - magnitude : magnitude);
    const Exact stored = Of(*result);
    return wrapped || stored.magnitude != magnitude ||
           (stored.negative != negative && magnitude != 0);
  }

  bool negative;
  uint64_t magnitude;
  bool wrapped = false;  // The magnitude has lost its high bits.
};

constexpr Exact Sum(Exact a, Exact b) {
  if (a.negative == b.negative) {
    const uint64_t magnitude = a.magnitude + b.magnitude;
    return {a.negative, magnitude, magnitude < a.magnitude};
  }
  return a.magnitude > b.magnitude
             ? Exact{a.negative, a.magnitude - b.magnitude}
             : Exact{b.negative, b.magnitude - a.magnitude};
}

constexpr Exact Product(Exact a, Exact b) {
  // The first test spares most products the division.
  return {a.negative != b.negative, a.magnitude * b.magnitude,
          (a.magnitude | b.magnitude) > UINT32_MAX && a.magnitude != 0 &&
              b.magnitude > UINT64_MAX / a.magnitude};
}

template <class A, class B, class Result>
constexpr bool AddOverflows(A a, B b, Result* result) {
  return Sum(Exact::Of(a), Exact::Of(b)).StoreOverflows(result);
}
template <class A, class B, class Result>
constexpr bool SubOverflows(A a, B b, Result* result) {
  const Exact taken = Exact::Of(b);
  return Sum(Exact::Of(a), {!taken.negative, taken.magnitude})
      .StoreOverflows(result);
}
template <class A, class B, class Result>
constexpr bool MulOverflows(A a, B b, Result* result) {
  return Product(Exact::Of(a), Exact::Of(b)).StoreOverflows(result);
}

constexpr uint16_t ByteSwapped(uint16_t x) {
  return static_cast<uint16_t>(x << 8 | x >> 8);
}
constexpr uint32_t ByteSwapped(uint32_t x) {
  return x << 24 | (x & 0xFF00) << 8 | (x >> 8 & 0xFF00) | x >> 24;
}
constexpr uint64_t ByteSwapped(uint64_t x) {
  return uint64_t{ByteSwapped(static_cast<uint32_t>(x))} << 32 |
         ByteSwapped(static_cast<uint32_t>(x >> 32));
}

}  // namespace ndbridge::inline v1::internal::plain

#endif  // NDBRIDGE_PLATFORM_INTERNAL_PLAIN_ARITHMETIC_H_
