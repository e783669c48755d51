// A set of dtypes.

#ifndef NDBRIDGE_CORE_DTYPE_SET_H_
#define NDBRIDGE_CORE_DTYPE_SET_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1 {

namespace internal {
struct DTypeSetAccess;
}  // namespace internal

// A set of dtypes, written as `{DType::kFloat32, DType::kFloat64}`. It is a
// plain value, safe on any thread. It holds only enumerators of DType: a call
// refuses a set that was given the dtype of a record or a time.
class DTypeSet {
 public:
  constexpr DTypeSet() = default;
  constexpr DTypeSet(std::initializer_list<DType> dtypes) {
    for (const DType dtype : dtypes) insert(dtype);
  }

  constexpr void insert(DType dtype) { bits_ |= BitOf(dtype); }
  constexpr bool contains(DType dtype) const {
    return internal::IsInTable(dtype) && (bits_ & BitOf(dtype)) != 0;
  }
  constexpr bool empty() const { return bits_ == 0; }

  friend constexpr bool operator==(DTypeSet, DTypeSet) = default;

 private:
  friend struct internal::DTypeSetAccess;

  static_assert(internal::kDTypeCount < 64, "the C table's sets need a word");

  static constexpr uint64_t BitOf(DType dtype) {
    return uint64_t{1} << (internal::IsInTable(dtype)
                               ? static_cast<size_t>(dtype)
                               : 63);
  }

  uint64_t bits_ = 0;
};

namespace internal {

// A set as one bit for each number of a DType.
struct DTypeSetAccess {
  static constexpr uint64_t Bits(DTypeSet set) { return set.bits_; }
  static constexpr DTypeSet OfBits(uint64_t bits) {
    DTypeSet set;
    set.bits_ = bits;
    return set;
  }
  // Whether it was given only enumerators of DType.
  static constexpr bool IsValid(DTypeSet set) {
    return set.bits_ >> kDTypeCount == 0;
  }
};

}  // namespace internal

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_DTYPE_SET_H_
