// A set of dtypes.

#ifndef NDBRIDGE_CORE_DTYPE_SET_H_
#define NDBRIDGE_CORE_DTYPE_SET_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1 {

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

  // For ndbridge's own use: the set as one bit for each number of a DType.
  constexpr uint64_t bits() const { return bits_; }
  constexpr bool valid() const { return bits_ >> internal::kDTypeCount == 0; }
  static constexpr DTypeSet OfBits(uint64_t bits) {
    DTypeSet set;
    set.bits_ = bits;
    return set;
  }

  friend constexpr bool operator==(DTypeSet, DTypeSet) = default;

 private:
  static_assert(internal::kDTypeCount < 64, "the C table's sets need a word");

  static constexpr uint64_t BitOf(DType dtype) {
    return uint64_t{1} << (internal::IsInTable(dtype)
                               ? static_cast<size_t>(dtype)
                               : 63);
  }

  uint64_t bits_ = 0;
};

}  // namespace ndbridge::inline v1

#endif  // NDBRIDGE_CORE_DTYPE_SET_H_
