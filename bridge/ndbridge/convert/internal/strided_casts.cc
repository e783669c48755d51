#include "ndbridge/convert/internal/strided_casts.h"

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "ndbridge/convert/internal/native_types.h"
#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1::internal {
namespace {

template <class From, class To, size_t kItems>
bool CastStrided(char* to, int64_t to_stride, const char* from,
                 int64_t from_stride, int64_t count) {
  const auto cast = [&](int64_t i) NDBRIDGE_INLINE_LAMBDA {
    // With all the loads first, the compiler can join neighbouring casts.
    From values[kItems];
    for (size_t k = 0; k < kItems; ++k) {
      std::memcpy(&values[k], from + i * from_stride + k * sizeof(From),
                  sizeof(From));
    }
    for (size_t k = 0; k < kItems; ++k) {
      if constexpr (std::is_integral_v<To>) {
        if (!std::in_range<To>(values[k])) [[unlikely]]
          return false;
      }
      const auto result = static_cast<To>(values[k]);
      std::memcpy(to + i * to_stride + k * sizeof(To), &result, sizeof(To));
    }
    return true;
  };
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    NDBRIDGE_KEEP_LOOP_SCALAR();
    if (!cast(i) || !cast(i + 1) || !cast(i + 2) || !cast(i + 3)) return false;
  }
  NDBRIDGE_KEEP_LOOP_ROLLED
  for (; i < count; ++i) {
    if (!cast(i)) return false;
  }
  return true;
}

}  // namespace

StridedCast FindStridedCast(DType from, DType to, int64_t items,
                            const Conversion& conversion) {
  if (conversion.swap_source || conversion.swap_destination ||
      conversion.dry_run || conversion.scales != nullptr ||
      Info(from).quantized() || Info(to).quantized()) {
    return nullptr;
  }
  return RealTypes::Visit(from, [to, items]<class From>(From) {
    return RealTypes::Visit(to, [items]<class To>(To) -> StridedCast {
      if constexpr (std::is_same_v<From, To> ||
                    (std::is_floating_point_v<From> &&
                     std::is_integral_v<To>)) {
        return nullptr;
      } else if constexpr (std::is_floating_point_v<From>) {
        return items == 1   ? CastStrided<From, To, 1>
               : items == 2 ? CastStrided<From, To, 2>
               : items == 3 ? CastStrided<From, To, 3>
               : items == 4 ? CastStrided<From, To, 4>
                            : nullptr;
      } else {
        return items == 1 ? CastStrided<From, To, 1> : nullptr;
      }
    });
  });
}

}  // namespace ndbridge::inline v1::internal
