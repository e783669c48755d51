// Times that are Python objects, and the errors for times that a tensor cannot
// hold. Everything needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TIMES_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TIMES_H_

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1::internal {

// It says how the library of `holder` removes the zone.
absl::Status TimeZoneError(PyObject* holder, const std::string& zone);

enum class UnheldTimes : uint8_t { kOfDay, kPeriods, kIntervals };
absl::Status UnheldTimesError(PyObject* holder, UnheldTimes kind);

// An error for times that pyarrow would refuse or change: it ignores the 10 of
// "10s", and wraps dates. `as_array` is false for a pyarrow.Tensor.
absl::Status CheckTimesFitArrow(const Tensor& tensor, bool as_array);

// A date, a datetime or a timedelta, of Python, NumPy or pandas.
bool IsTimeScalar(PyObject* object);

// Gathers times in one unit. NumPy would let a value overflow,
// drop a zone or pandas' nanoseconds, and take a duration for a date.
class TimeList {
 public:
  // `item` is such a scalar, an ndarray of times, or None, which becomes NaT.
  absl::Status Add(PyObject* item);

  // Whether there is an item other than None.
  bool has_times() const { return has_times_; }

  // The items, which fill `shape`, in the unit that `require` names, or else in
  // the finest of theirs. Fails if a value is not exact in it.
  absl::StatusOr<Tensor> Finish(absl::Span<const int64_t> shape,
                                const Require& require) const;

 private:
  // The items from `start` up to that of the next run have its dtype, or are
  // NaT.
  struct Run {
    size_t start;
    DType dtype;
  };

  absl::Status AddNumpyScalar(PyObject* item);
  absl::Status AddArray(PyObject* item);
  absl::Status AddPythonTime(PyObject* item);
  absl::Status AddCount(int64_t count, DTypeKind kind, TimeUnit unit);
  absl::Status UseDType(DType dtype);
  absl::StatusOr<DType> FinestDType() const;

  std::vector<int64_t> counts_;
  std::vector<Run> runs_;
  bool has_times_ = false;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TIMES_H_
