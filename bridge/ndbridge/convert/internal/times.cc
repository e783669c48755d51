#include "ndbridge/convert/internal/times.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <utility>

#include "absl/time/civil_time.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/platform/internal/arithmetic.h"

namespace ndbridge::inline v1::internal {

namespace {

struct TimeStep {
  TimeUnit unit;
  int64_t count = 1;
};

TimeStep StepOf(DType dtype) {
  return {DescriptionOf(dtype).unit, DescriptionOf(dtype).count};
}

bool FollowsCalendar(DType dtype) {
  return DescriptionOf(dtype).unit <= TimeUnit::kMonth;
}

bool HasUnit(DType dtype) {
  return DescriptionOf(dtype).unit != TimeUnit::kGeneric;
}

// Multiplies the fraction `over / under` by `factor`, in lowest terms. A term
// of 0 stands for one that is beyond int64.
void MultiplyFraction(int64_t& over, int64_t& under, int64_t factor) {
  const int64_t common = std::gcd(under, factor);
  under /= common;
  if (MulOverflows(over, factor / common, &over)) over = 0;
}

TimeScale ScaleOf(int64_t multiplier, int64_t divisor) {
  TimeScale scale = {.multiplier = multiplier, .divisor = divisor};
  if (multiplier == 0 || divisor == 0) return scale;  // Only 0 fits.
  scale.shift = std::countr_zero(static_cast<uint64_t>(divisor));
  const int64_t odd = divisor >> scale.shift;
  // Each of Newton's steps doubles the number of right bits.
  for (int i = 0; i < 6; ++i)
    scale.inverse *= 2 - scale.inverse * static_cast<uint64_t>(odd);
  scale.limit = INT64_MAX / std::max(odd, multiplier);
  return scale;
}

// For steps that both follow the calendar, or that both do not.
TimeScale ScaleBetween(TimeStep from, TimeStep to) {
  // How many of the next unit make one of each. No month is whole weeks.
  constexpr int64_t kParts[] = {12,   0,    7,    24,   60,   60,
                                1000, 1000, 1000, 1000, 1000, 1000};
  const bool finer = from.unit < to.unit;
  if (!finer) std::swap(from, to);
  int64_t over = 1;
  int64_t under = to.count;
  MultiplyFraction(over, under, from.count);
  for (auto i = static_cast<int>(from.unit); i < static_cast<int>(to.unit); ++i)
    MultiplyFraction(over, under, kParts[i]);
  return finer ? ScaleOf(over, under) : ScaleOf(under, over);
}

bool RescaleOne(int64_t& time, const TimeScale& scale) {
  auto* bytes = reinterpret_cast<char*>(&time);
  return ActiveLoops().rescale(bytes, bytes, 1, scale);
}

bool IsMultiple(int64_t time, const TimeScale& scale) {
  return time == 0 || (scale.divisor != 0 && time % scale.divisor == 0);
}

}  // namespace

const char* WhyNotCastTimes(DType from, DType to) {
  if (!IsTime(from)) {
    return Info(from).numeric()
               ? "a number has no unit; view int64 as that dtype to give it one"
               : "that is not a time";
  }
  if (!IsTime(to))
    return "that would drop the unit; view it as int64 for the bare counts";
  if (Info(from).kind != Info(to).kind)
    return "one is a date, and the other a duration";
  if (Info(from).kind == DTypeKind::kTimedelta && HasUnit(from) &&
      HasUnit(to) && FollowsCalendar(from) != FollowsCalendar(to)) {
    return "months and years have no fixed length";
  }
  return nullptr;
}

TimeConverter::TimeConverter(DType from, DType to) {
  if (!HasUnit(from) || !HasUnit(to)) {
    first_ = from == to ? ScaleOf(1, 1) : ScaleOf(0, 0);
  } else if (FollowsCalendar(from) == FollowsCalendar(to)) {
    first_ = ScaleBetween(StepOf(from), StepOf(to));
  } else {
    const bool months = FollowsCalendar(from);
    calendar_ = months ? Calendar::kMonthsToDays : Calendar::kDaysToMonths;
    first_ = ScaleBetween(StepOf(from),
                          {months ? TimeUnit::kMonth : TimeUnit::kDay});
    second_ =
        ScaleBetween({months ? TimeUnit::kDay : TimeUnit::kMonth}, StepOf(to));
  }
}

bool TimeConverter::CrossCalendar(int64_t& time) const {
  if (time == kNaT) return true;
  constexpr absl::CivilDay kEpoch(1970, 1, 1);
  if (calendar_ == Calendar::kMonthsToDays) {
    if (time > INT64_MAX / 31 || time < INT64_MIN / 31) return false;
    time = absl::CivilDay(absl::CivilMonth(kEpoch) + time) - kEpoch;
    return true;
  }
  const absl::CivilDay day = kEpoch + time;
  time = absl::CivilMonth(day) - absl::CivilMonth(kEpoch);
  return day.day() == 1;
}

bool TimeConverter::Run(const char* source, char* destination,
                        int64_t count) const {
  const Loops& loops = ActiveLoops();
  if (!loops.rescale(source, destination, count, first_)) return false;
  if (calendar_ == Calendar::kNone) return true;
  for (int64_t i = 0; i < count; ++i) {
    int64_t time = 0;
    std::memcpy(&time, destination + i * sizeof time, sizeof time);
    if (!CrossCalendar(time)) return false;
    std::memcpy(destination + i * sizeof time, &time, sizeof time);
  }
  return loops.rescale(destination, destination, count, second_);
}

bool TimeConverter::IsBetweenSteps(int64_t time) const {
  if (!IsMultiple(time, first_)) return true;
  if (calendar_ == Calendar::kNone || !RescaleOne(time, first_)) return false;
  if (!CrossCalendar(time)) return calendar_ == Calendar::kDaysToMonths;
  return !IsMultiple(time, second_);
}

}  // namespace ndbridge::inline v1::internal
