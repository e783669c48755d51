// The dtype of each C++ element type that ndbridge knows, which is the default
// of `kDTypeOf` in both C++ interfaces. So this header is C++17 and stands
// alone.

#ifndef NDBRIDGE_CORE_INTERNAL_ELEMENT_TYPES_H_
#define NDBRIDGE_CORE_INTERNAL_ELEMENT_TYPES_H_

#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "ndbridge/c_api.h"
#include "ndbridge/core/internal/described_types.h"

namespace ndbridge {
inline namespace v1 {
namespace internal {

template <class T>
constexpr int32_t RealDType() {
  if constexpr (std::is_same_v<T, bool>) {
    return NDB_BOOL;
  } else if constexpr (std::is_floating_point_v<T>) {
    // Floats of one size differ, as C++23's float16_t and bfloat16_t do.
    constexpr int kDigits = std::numeric_limits<T>::digits;
    return kDigits == 8     ? NDB_BFLOAT16
           : kDigits == 11  ? NDB_FLOAT16
           : kDigits == 24  ? NDB_FLOAT32
           : kDigits == 53  ? NDB_FLOAT64
           : kDigits == 64  ? NDB_FLOAT80
           : kDigits == 113 ? NDB_BINARY128
                            : NDB_ANY_DTYPE;
  } else if constexpr (std::is_integral_v<T>) {
    for (int32_t step = 0; step < 4; ++step) {
      if (sizeof(T) == 1U << step)
        return (std::is_signed_v<T> ? NDB_INT8 : NDB_UINT8) + step;
    }
  }
  return NDB_ANY_DTYPE;
}

constexpr int32_t ComplexDType(int32_t part) {
  return part == NDB_FLOAT32     ? NDB_COMPLEX64
         : part == NDB_FLOAT64   ? NDB_COMPLEX128
         : part == NDB_FLOAT80   ? NDB_COMPLEX160
         : part == NDB_BINARY128 ? NDB_COMPLEX_BINARY128
         : part == NDB_FLOAT16   ? NDB_COMPLEX32
         : part == NDB_BFLOAT16  ? NDB_BCOMPLEX32
                                 : NDB_ANY_DTYPE;
}

// An ndb_dtype, which is NDB_ANY_DTYPE for an unknown type. The adapter of a
// library specializes it for that library's floats.
template <class T, class = void>
inline constexpr int32_t kBuiltInDType =
    Described<T>::value ? kDescribedDType : RealDType<T>();

// The floats of ndb/floats.h.
template <class T>
inline constexpr int32_t
    kBuiltInDType<T, std::enable_if_t<T::kNdbDType != NDB_ANY_DTYPE>> =
        T::kNdbDType;

// std::complex is known by its members, because <complex> takes longer to
// compile than all of ndb.h.
template <class T>
inline constexpr int32_t kBuiltInDType<
    T,
    std::void_t<typename T::value_type, decltype(std::declval<T>().imag())>> =
    ComplexDType(kBuiltInDType<typename T::value_type>);

}  // namespace internal
}  // namespace v1
}  // namespace ndbridge

#endif  // NDBRIDGE_CORE_INTERNAL_ELEMENT_TYPES_H_
