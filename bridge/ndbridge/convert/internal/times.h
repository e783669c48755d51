// Changing the unit of times, exactly or not at all. Any thread.

#ifndef NDBRIDGE_CONVERT_INTERNAL_TIMES_H_
#define NDBRIDGE_CONVERT_INTERNAL_TIMES_H_

#include <cstdint>

#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/core/dtype.h"

namespace ndbridge::inline v1::internal {

// Null if times of one dtype can become the other. At least one is a time.
const char* WhyNotCastTimes(DType from, DType to);

// Immutable, so threads can share one.
class TimeConverter {
 public:
  // For a cast that is allowed.
  TimeConverter(DType from, DType to);

  // Converts `count` dense times, perhaps in place. NaT stays NaT. Returns
  // false if the new unit cannot hold one exactly.
  bool Run(const char* source, char* destination, int64_t count) const;

  // For a time that Run refuses: whether it lies between two steps of the new
  // unit. Otherwise it is out of range.
  bool IsBetweenSteps(int64_t time) const;

 private:
  // Months and years vary in length, so such dates go through the calendar.
  enum class Calendar : uint8_t { kNone, kMonthsToDays, kDaysToMonths };

  bool CrossCalendar(int64_t& time) const;

  Calendar calendar_ = Calendar::kNone;
  TimeScale first_;
  TimeScale second_ = {};  // After the calendar.
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CONVERT_INTERNAL_TIMES_H_
