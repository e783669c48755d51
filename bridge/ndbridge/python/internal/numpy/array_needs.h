// A requirement, reduced to what a plain ndarray can fail. PlainArrayMeets
// (array_view.h) tests it. Any thread.

#ifndef NDBRIDGE_PYTHON_INTERNAL_NUMPY_ARRAY_NEEDS_H_
#define NDBRIDGE_PYTHON_INTERNAL_NUMPY_ARRAY_NEEDS_H_

#include <cstddef>
#include <cstdint>

#include "ndbridge/convert/require.h"
#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1::internal {

struct ArrayNeeds {
  static constexpr uint64_t kAnyDType = ~uint64_t{0};

  // The bits of a DTypeSet. If there are none, no array will do as it is.
  uint64_t dtypes = kAnyDType;
  const int64_t* shape = nullptr;  // Null, or a length for each axis.
  size_t alignment = 0;
  int min_rank = 0;
  int max_rank = kMaxRank;
  Order order = Order::kAny;
  bool writable = false;
};

// The result may point into `require`, or instead into `room`, if that is given
// with kMaxRank elements. It is stricter than `require` about a pitch, of which
// NumPy's flags do not tell.
NDBRIDGE_INLINE ArrayNeeds NeedsOf(const Require& require,
                                   int64_t* room = nullptr) {
  ArrayNeeds needs = {.alignment = require.alignment,
                      .min_rank = require.min_rank,
                      .max_rank = require.max_rank,
                      .order = require.order,
                      .writable = require.writable};
  bool possible = require.copy != Copy::kAlways && !require.shared &&
                  !require.packed.value_or(false) &&
                  require.device.value_or(Device{}) == Device{};
  possible = possible && DTypeSetAccess::IsValid(require.dtypes);
  if (!require.dtypes.empty())
    needs.dtypes = DTypeSetAccess::Bits(require.dtypes);
  if (require.dtype.has_value()) {
    const auto number = static_cast<size_t>(*require.dtype);
    needs.dtypes &= number < kDTypeCount ? uint64_t{1} << number : 0;
  }
  if (require.shape.has_value()) {
    const absl::Span<const int64_t> shape = require.shape->span();
    const auto rank = static_cast<int>(shape.size());
    possible = possible && require.shape->unfit_axis() < 0 &&
               shape.size() <= kMaxRank && rank >= needs.min_rank &&
               rank <= needs.max_rank;
    needs.min_rank = needs.max_rank = rank;
    if (room == nullptr) {
      needs.shape = shape.data();
    } else if (possible) {
      NDBRIDGE_UNROLL(4)
      for (int axis = 0; axis < rank; ++axis) {
        room[axis] = shape[axis];
        if (shape[axis] != -1) needs.shape = room;
      }
    }
  }
  if (!possible) needs.dtypes = 0;
  return needs;
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_NUMPY_ARRAY_NEEDS_H_
