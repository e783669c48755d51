// The C++ types in which the casts hold elements. Any thread.

#ifndef NDBRIDGE_CONVERT_INTERNAL_NATIVE_TYPES_H_
#define NDBRIDGE_CONVERT_INTERNAL_NATIVE_TYPES_H_

#include <cstdint>
#include <type_traits>

#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

template <class T>
struct ComplexOf {
  T real;
  T imaginary;
};
enum class BoolByte : uint8_t {};  // Any byte but 0 is true.

template <class T>
inline constexpr bool kIsComplex = std::is_class_v<T>;

// Whether `T` holds the elements of `row`.
template <class T>
constexpr bool HoldsElements(const DTypeInfo& row) {
  constexpr DTypeKind kKind = std::is_same_v<T, BoolByte> ? DTypeKind::kBool
                              : kIsComplex<T>             ? DTypeKind::kComplex
                              : std::is_floating_point_v<T> ? DTypeKind::kFloat
                              : std::is_signed_v<T> ? DTypeKind::kSigned
                                                    : DTypeKind::kUnsigned;
  return row.kind == kKind && row.bits == 8 * sizeof(T);
}

template <class... Types>
struct TypeList {
  static constexpr bool AnyHolds(const DTypeInfo& row) {
    return (HoldsElements<Types>(row) || ...);
  }

  // Gives the pointer that `visit` returns for a value of the type that holds
  // `dtype`, or null if there is no such type.
  template <class Visitor>
  static auto Visit(DType dtype, Visitor visit) {
    decltype(visit(0)) found = nullptr;
    const DTypeInfo& row = Info(dtype);
    static_cast<void>(
        ((HoldsElements<Types>(row) && (found = visit(Types()), true)) || ...));
    return found;
  }
};

template <class... Others>
using RealTypesAnd =
    TypeList<int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t,
             uint64_t, float, double, Others...>;
using RealTypes = RealTypesAnd<>;
using NativeTypes = RealTypesAnd<BoolByte, ComplexOf<float>, ComplexOf<double>>;

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_NATIVE_TYPES_H_
