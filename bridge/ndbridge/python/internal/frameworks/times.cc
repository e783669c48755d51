#include "ndbridge/python/internal/frameworks/times.h"

#include <datetime.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/convert/internal/described_copy.h"
#include "ndbridge/convert/internal/times.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/numpy/arrays.h"
#include "ndbridge/python/internal/numpy/dtypes.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr int64_t kMicrosecondsInSecond = 1'000'000;
constexpr int64_t kMicrosecondsInDay = 86'400 * kMicrosecondsInSecond;

// Python's classes, which a test may have replaced in the module `datetime`.
// Null if they cannot be imported.
const PyDateTime_CAPI* TimeClasses() {
  static constinit std::atomic<const PyDateTime_CAPI*> known = nullptr;
  if (const PyDateTime_CAPI* classes = known) return classes;
  known = static_cast<const PyDateTime_CAPI*>(
      PyCapsule_Import(PyDateTime_CAPSULE_NAME, 0));
  DropError();
  return known;
}

bool IsNumpyTime(PyObject* object) {
  return PyArray_IsScalar(object, Datetime) ||
         PyArray_IsScalar(object, Timedelta);
}

// Whether `object` is of a class of that package.
bool ComesFrom(PyObject* object, const std::string& package) {
  const absl::StatusOr<PyRef> module =
      Attribute(AsObject(Py_TYPE(object)), "__module__");
  return module.ok() && (Str(module->get()) + ".").starts_with(package + ".");
}

absl::StatusOr<DType> FinerTime(DType a, DType b) {
  if (a == b) return a;
  NDBRIDGE_ASSIGN_OR_RETURN(PyObject * first, DescriptorOf(a));
  NDBRIDGE_ASSIGN_OR_RETURN(PyObject * second, DescriptorOf(b));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef both,
      Checked(AsObject(PyArray_PromoteTypes(AsDescr(first), AsDescr(second)))));
  NDBRIDGE_ASSIGN_OR_RETURN(const NumpyDType common, Classify(both.get()));
  return common.dtype;
}

// For an error about the item at `position` in the C order of `shape`.
std::string PlaceOf(int64_t position, absl::Span<const int64_t> shape) {
  if (shape.empty()) return "";
  std::vector<int64_t> index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    index[axis] = position % shape[axis];
  return " at index " + FormatDims(index);
}

}  // namespace

absl::Status TimeZoneError(PyObject* holder, const std::string& zone) {
  const char* utc = ".astimezone(datetime.UTC).replace(tzinfo=None)";
  const char* local = ".replace(tzinfo=None)";
  if (ComesFrom(holder, "pandas")) {
    const bool series = PyObject_HasAttrString(holder, "dt") != 0;
    utc = series ? ".dt.tz_convert(None)" : ".tz_convert(None)";
    local = series ? ".dt.tz_localize(None)" : ".tz_localize(None)";
  } else if (ComesFrom(holder, "polars")) {
    utc = ".dt.convert_time_zone('UTC').dt.replace_time_zone(None)";
    local = ".dt.replace_time_zone(None)";
  } else if (ComesFrom(holder, "xarray")) {
    utc = ".to_index().tz_convert(None)";
    local = ".to_index().tz_localize(None)";
  } else if (!IsTimeScalar(holder)) {
    utc = ".cast(pyarrow.timestamp(unit))";
    local = "pyarrow.compute.local_timestamp";
  }
  return TypeError("a ", TypeName(holder), " would lose its time zone, ", zone,
                   "; use ", utc, " for UTC, or ", local, " for local times");
}

absl::Status UnheldTimesError(PyObject* holder, UnheldTimes kind) {
  static constexpr const char* kWords[][2] = {
      {"times of day", "convert them to durations since midnight"},
      {"periods", "convert them to timestamps, as pandas' to_timestamp does"},
      {"intervals", "pass their ends or their parts"}};
  const auto& [what, advice] = kWords[static_cast<size_t>(kind)];
  return TypeError("a ", TypeName(holder), " holds ", what,
                   ", for which a tensor has no dtype; ", advice);
}

absl::Status CheckTimesFitArrow(const Tensor& tensor, bool as_array) {
  if (!IsTime(tensor.view().dtype)) return absl::OkStatus();
  if (!as_array)
    return TypeError("Arrow has times only in an Array, of one axis");
  const Description& type = DescriptionOf(tensor.view().dtype);
  const bool dates =
      type.kind == DTypeKind::kDatetime && type.unit == TimeUnit::kDay;
  if (type.count != 1 || (!dates && (type.unit < TimeUnit::kSecond ||
                                     type.unit > TimeUnit::kNanosecond))) {
    return TypeError("Arrow has no type for ", type.name,
                     "; cast it to a unit of s, ms, us or ns");
  }
  if (!dates) return absl::OkStatus();
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor dense,
      ConformSource(tensor, {.order = Order::kC}, {}, WithoutGil));
  NDBRIDGE_RETURN_IF_ERROR(AwaitReady(dense, WithoutGil));
  for (const int64_t days :
       absl::MakeSpan(static_cast<const int64_t*>(dense.view().data),
                      dense.view().size())) {
    if (days != kNaT && !std::in_range<int32_t>(days))
      return OverflowError("day ", days, " does not fit in Arrow's date32");
  }
  return absl::OkStatus();
}

bool IsTimeScalar(PyObject* object) {
  if (PyArray_IsAnyScalar(object)) return IsNumpyTime(object);
  const PyDateTime_CAPI* classes = TimeClasses();
  return classes != nullptr && (PyObject_TypeCheck(object, classes->DateType) ||
                                PyObject_TypeCheck(object, classes->DeltaType));
}

absl::Status TimeList::Add(PyObject* item) {
  if (item == Py_None) {
    counts_.push_back(kNaT);
    return absl::OkStatus();
  }
  has_times_ = true;
  if (IsNumpyTime(item)) return AddNumpyScalar(item);
  return PyArray_Check(item) ? AddArray(item) : AddPythonTime(item);
}

absl::Status TimeList::AddNumpyScalar(PyObject* item) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef descriptor,
                            Checked(AsObject(PyArray_DescrFromScalar(item))));
  NDBRIDGE_ASSIGN_OR_RETURN(const NumpyDType type, Classify(descriptor.get()));
  NDBRIDGE_RETURN_IF_ERROR(UseDType(type.dtype));
  PyArray_ScalarAsCtype(item, &counts_.emplace_back());
  return absl::OkStatus();
}

absl::Status TimeList::AddArray(PyObject* item) {
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef dense,
      Checked(PyArray_CheckFromAny(item, nullptr, 0, 0,
                                   NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED,
                                   nullptr)));
  PyArrayObject* array = AsArray(dense.get());
  NDBRIDGE_ASSIGN_OR_RETURN(const NumpyDType type,
                            Classify(AsObject(PyArray_DESCR(array))));
  NDBRIDGE_RETURN_IF_ERROR(UseDType(type.dtype));
  const auto* first = static_cast<const int64_t*>(PyArray_DATA(array));
  counts_.insert(counts_.end(), first, first + PyArray_SIZE(array));
  return absl::OkStatus();
}

absl::Status TimeList::AddPythonTime(PyObject* item) {
  const PyDateTime_CAPI& classes = *TimeClasses();
  const bool has_clock = PyObject_TypeCheck(item, classes.DateTimeType);
  if (has_clock && PyDateTime_DATE_GET_TZINFO(item) != Py_None)
    return TimeZoneError(item, Str(PyDateTime_DATE_GET_TZINFO(item)));
  if (PyType_HasFeature(Py_TYPE(item), Py_TPFLAGS_HEAPTYPE)) {
    // pandas' one NaT stands for durations too.
    static constinit Name pandas("pandas");
    if (item == LoadedAttribute(pandas, "NaT").get()) return Add(Py_None);
    // Its other classes have units and ranges of their own.
    static constinit Name name("asm8");
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef own, OptionalAttribute(item, name));
    if (own && IsNumpyTime(own.get())) return AddNumpyScalar(own.get());
  }
  if (PyObject_TypeCheck(item, classes.DeltaType)) {
    int64_t count = 0;
    if (MulOverflows(PyDateTime_DELTA_GET_DAYS(item), kMicrosecondsInDay,
                     &count) ||
        AddOverflows(
            count,
            PyDateTime_DELTA_GET_SECONDS(item) * kMicrosecondsInSecond +
                PyDateTime_DELTA_GET_MICROSECONDS(item),
            &count)) {
      return OverflowError(Str(item), " does not fit in timedelta64[us]");
    }
    return AddCount(count, DTypeKind::kTimedelta, TimeUnit::kMicrosecond);
  }
  const std::chrono::sys_days date =
      std::chrono::year(PyDateTime_GET_YEAR(item)) /
      PyDateTime_GET_MONTH(item) / PyDateTime_GET_DAY(item);
  const int64_t days = date.time_since_epoch().count();
  if (!has_clock) return AddCount(days, DTypeKind::kDatetime, TimeUnit::kDay);
  const int64_t seconds = PyDateTime_DATE_GET_HOUR(item) * 3600 +
                          PyDateTime_DATE_GET_MINUTE(item) * 60 +
                          PyDateTime_DATE_GET_SECOND(item);
  return AddCount(days * kMicrosecondsInDay + seconds * kMicrosecondsInSecond +
                      PyDateTime_DATE_GET_MICROSECOND(item),
                  DTypeKind::kDatetime, TimeUnit::kMicrosecond);
}

absl::Status TimeList::AddCount(int64_t count, DTypeKind kind, TimeUnit unit) {
  const Description* last =
      runs_.empty() ? nullptr : &DescriptionOf(runs_.back().dtype);
  if (last == nullptr || last->kind != kind || last->unit != unit ||
      last->count != 1) {
    NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, TimeDType(kind, unit));
    NDBRIDGE_RETURN_IF_ERROR(UseDType(dtype));
  }
  counts_.push_back(count);
  return absl::OkStatus();
}

absl::Status TimeList::UseDType(DType dtype) {
  if (!IsTime(dtype) ||
      (!runs_.empty() && Info(dtype).kind != Info(runs_[0].dtype).kind)) {
    return TypeError(Info(dtype).name,
                     " has no dtype in common with the times before it");
  }
  if (runs_.empty() || runs_.back().dtype != dtype)
    runs_.push_back({runs_.empty() ? 0 : counts_.size(), dtype});
  return absl::OkStatus();
}

absl::StatusOr<DType> TimeList::FinestDType() const {
  if (runs_.empty())
    return TimeDType(DTypeKind::kDatetime, TimeUnit::kNanosecond);
  DType finest = runs_[0].dtype;
  for (const Run& run : runs_) {
    NDBRIDGE_ASSIGN_OR_RETURN(finest, FinerTime(finest, run.dtype));
  }
  return finest;
}

absl::StatusOr<Tensor> TimeList::Finish(absl::Span<const int64_t> shape,
                                        const Require& require) const {
  // A unit that is asked for may hold times that the finest does not, and NaT
  // alone has any dtype.
  const DType wanted = require.dtype.value_or(DType::kBool);
  const bool named =
      IsTime(wanted) &&
      (runs_.empty() || DescriptionOf(wanted).unit != TimeUnit::kGeneric);
  NDBRIDGE_ASSIGN_OR_RETURN(const DType common, named ? wanted : FinestDType());
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(common, shape));
  if (tensor.view().size() != std::ssize(counts_))
    return RuntimeError("an array changed while it was being read");
  auto* out = static_cast<int64_t*>(tensor.view().data);
  std::ranges::copy(counts_, out);
  for (size_t i = 0; i < runs_.size(); ++i) {
    const auto [start, dtype] = runs_[i];
    if (dtype == common) continue;
    NDBRIDGE_RETURN_IF_ERROR(CheckCast(dtype, common));
    const size_t end =
        i + 1 < runs_.size() ? runs_[i + 1].start : counts_.size();
    const TimeConverter converter(dtype, common);
    const auto fits = [&](size_t first, size_t count) {
      return converter.Run(
          reinterpret_cast<const char*>(counts_.data() + first),
          reinterpret_cast<char*>(out + first), static_cast<int64_t>(count));
    };
    if (fits(start, end - start)) continue;
    size_t wrong = start;
    while (fits(wrong, 1)) ++wrong;
    absl::Status error = MisfitErrorOf(
        reinterpret_cast<const char*>(counts_.data() + wrong), dtype, common,
        {}, PlaceOf(static_cast<int64_t>(wrong), shape));
    if (named) return error;
    return WithContext(error, absl::StrCat("these times have only ",
                                           Info(common).name, " in common"));
  }
  return tensor;
}

}  // namespace ndbridge::inline v1::internal
