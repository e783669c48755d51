// Adding rows to wide totals, as plain loops that the compiler vectorizes.

#if defined(NDBRIDGE_CONVERT_INTERNAL_SIMD_SUMS_INL_H_) == \
    defined(HWY_TARGET_TOGGLE)
#ifdef NDBRIDGE_CONVERT_INTERNAL_SIMD_SUMS_INL_H_
#undef NDBRIDGE_CONVERT_INTERNAL_SIMD_SUMS_INL_H_
#else
#define NDBRIDGE_CONVERT_INTERNAL_SIMD_SUMS_INL_H_
#endif

#include <cstdint>

#include "ndbridge/convert/internal/simd/vectors-inl.h"
#include "ndbridge/core/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace ndbridge::inline v1::internal::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces)

template <class Term, class Total>
void AddRowsOf(char* destination, const char* source, int64_t rows,
               int64_t columns) {
  auto* HWY_RESTRICT totals = reinterpret_cast<Total*>(destination);
  const auto* HWY_RESTRICT terms = reinterpret_cast<const Term*>(source);
  // Four rows at a time, so that the totals are loaded and stored less often.
  for (; rows >= 4; rows -= 4, terms += 4 * columns) {
    for (int64_t i = 0; i < columns; ++i) {
      totals[i] +=
          (Total{terms[i]} + Total{terms[columns + i]}) +
          (Total{terms[2 * columns + i]} + Total{terms[3 * columns + i]});
    }
  }
  for (; rows > 0; --rows, terms += columns) {
    for (int64_t i = 0; i < columns; ++i) totals[i] += Total{terms[i]};
  }
}

inline void AddRows(DType term, char* totals, const char* terms, int64_t rows,
                    int64_t columns) {
  (term == DType::kFloat32 ? AddRowsOf<float, double>
   : term == DType::kFloat64
       ? AddRowsOf<double, double>
       : AddRowsOf<uint64_t, uint64_t>)(totals, terms, rows, columns);
}

}  // namespace
}  // namespace ndbridge::inline v1::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // NDBRIDGE_CONVERT_INTERNAL_SIMD_SUMS_INL_H_
