// Adding rows to wide totals, as plain loops that the compiler vectorizes.

#if defined(NDBRIDGE_CONVERT_INTERNAL_SIMD_SUMS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_CONVERT_INTERNAL_SIMD_SUMS_INL_H_
#undef NDBRIDGE_CONVERT_INTERNAL_SIMD_SUMS_INL_H_
#else
#define NDBRIDGE_CONVERT_INTERNAL_SIMD_SUMS_INL_H_
#endif

#include <cstdint>
#include <type_traits>

#include "ndbridge/convert/internal/simd/vectors-inl.h"
#include "ndbridge/core/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

template <class Integer>
bool AddIntegerRows(char* destination, const char* source, int64_t rows,
                    int64_t columns) {
  auto* HWY_RESTRICT totals = reinterpret_cast<uint64_t*>(destination);
  const auto* HWY_RESTRICT terms = reinterpret_cast<const uint64_t*>(source);
  uint64_t overflows = 0;  // In its highest bit.
  for (; rows > 0; --rows, terms += columns) {
    for (int64_t i = 0; i < columns; ++i) {
      const uint64_t a = totals[i];
      const uint64_t b = terms[i];
      const uint64_t sum = totals[i] = a + b;
      overflows |= std::is_signed_v<Integer> ? (a ^ sum) & (b ^ sum)
                                             : (a & b) | ((a | b) & ~sum);
    }
  }
  return overflows >> 63 == 0;
}

template <class Term>
bool AddFloatRows(char* destination, const char* source, int64_t rows,
                  int64_t columns) {
  auto* HWY_RESTRICT totals = reinterpret_cast<double*>(destination);
  const auto* HWY_RESTRICT terms = reinterpret_cast<const Term*>(source);
  // Four rows at a time, so that the totals are loaded and stored less often.
  for (; rows >= 4; rows -= 4, terms += 4 * columns) {
    for (int64_t i = 0; i < columns; ++i) {
      totals[i] +=
          (double{terms[i]} + double{terms[columns + i]}) +
          (double{terms[2 * columns + i]} + double{terms[3 * columns + i]});
    }
  }
  for (; rows > 0; --rows, terms += columns) {
    for (int64_t i = 0; i < columns; ++i) totals[i] += double{terms[i]};
  }
  return true;
}

inline bool AddRows(DType term, char* totals, const char* terms, int64_t rows,
                    int64_t columns) {
  return (term == DType::kFloat32   ? AddFloatRows<float>
          : term == DType::kFloat64 ? AddFloatRows<double>
          : term == DType::kInt64
              ? AddIntegerRows<int64_t>
              : AddIntegerRows<uint64_t>)(totals, terms, rows, columns);
}

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // NDBRIDGE_CONVERT_INTERNAL_SIMD_SUMS_INL_H_
