// What the `__array__` of pandas' objects would lose, or turn into objects.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/internal/frameworks/tables.h"
#include "ndbridge/python/internal/frameworks/times.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/numpy/strings.h"

namespace ndbridge::inline v1::internal {
namespace {

constinit Name pandas_module("pandas");

// Whether NumPy's own arrays hold all the columns, and pandas finds a dtype for
// them all. Booleans beside numbers it makes objects, and times it may round.
// Sets `all` to the dtypes.
absl::StatusOr<bool> IsPlainFrame(PyObject* frame, PyRef& all) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef types, Attribute(frame, "dtypes"));
  NDBRIDGE_ASSIGN_OR_RETURN(all, Checked(PySequence_Tuple(types.get())));
  const Py_ssize_t count = PyTuple_GET_SIZE(all.get());
  Py_ssize_t booleans = 0;
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* type = PyTuple_GET_ITEM(all.get(), i);
    if (!PyArray_DescrCheck(type)) return false;
    PyObject* first = PyTuple_GET_ITEM(all.get(), 0);
    if (PyDataType_ISDATETIME(AsDescr(first))
            ? PyArray_EquivTypes(AsDescr(type), AsDescr(first)) == 0
            : !PyDataType_ISNUMBER(AsDescr(type))) {
      return false;
    }
    booleans += AsDescr(type)->type_num == NPY_BOOL ? 1 : 0;
  }
  return booleans == 0 || booleans == count;
}

// NumPy's letter for the kind of `dtype`, which pandas' own dtypes have too.
absl::StatusOr<char> KindOf(PyObject* dtype) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef kind, Attribute(dtype, "kind"));
  return Str(kind.get())[0];
}

// Whether the nulls of a column of `dtype` may arrive as NaN or NaT: because
// that is what the column holds, or because it has numbers and floats are asked
// for.
absl::StatusOr<bool> NullsMayBeNan(PyObject* dtype, const Require& require) {
  if (PyArray_DescrCheck(dtype)) return AsDescr(dtype)->type_num != NPY_OBJECT;
  if (IsLoadedSubtype(Py_TYPE(dtype), pandas_module, "CategoricalDtype")) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef inner, Attribute(Attribute(dtype, "categories"), "dtype"));
    NDBRIDGE_ASSIGN_OR_RETURN(const char kind, KindOf(inner.get()));
    return kind == 'M' || kind == 'm' ||
           (AsksForFloats(require) &&
            (kind == 'i' || kind == 'u' || kind == 'f'));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const char kind, KindOf(dtype));
  if (kind == 'M' || kind == 'm') return true;
  if (kind == 'i' || kind == 'u') return AsksForFloats(require);
  if (kind != 'f' && kind != 'c') return false;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef null, Attribute(dtype, "na_value"));
  return AsksForFloats(require) || PyFloat_Check(null.get());
}

// One byte for each row, which is 0 unless that is null.
absl::StatusOr<std::string> NullsOfColumn(PyObject* column) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef nulls, CallMethod(column, "isna"));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef flags,
                            AnyToArray(nulls.get(), NPY_ARRAY_CARRAY_RO));
  PyArrayObject* array = AsArray(flags.get());
  if (PyArray_TYPE(array) != NPY_BOOL)
    return TypeError(TypeName(column), ".isna() gave no booleans");
  return std::string(PyArray_BYTES(array), PyArray_SIZE(array));
}

absl::Status RefuseNulls(PyObject* column, std::string_view bytes) {
  const size_t row = bytes.find_first_not_of('\0');
  return row == bytes.npos ? absl::OkStatus()
                           : NullError(column, static_cast<int64_t>(row));
}

// The Arrow column inside one of pandas, in which nulls can also hide.
absl::StatusOr<Source> OpenArrowInPandas(PyObject* column,
                                         const Require& require) {
  static constinit Name name("array");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef inner, OptionalAttribute(column, name));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef chunks,
      CallMethod(inner ? inner.get() : column, "__arrow_array__"));
  return OpenSource(chunks.get(), require);
}

// An error for the times of a `dtype` that a tensor cannot hold.
absl::Status CheckPandasTimes(PyObject* column, PyObject* dtype) {
  if (PyArray_DescrCheck(dtype)) return absl::OkStatus();
  PyTypeObject* type = Py_TYPE(dtype);
  if (IsLoadedSubtype(type, pandas_module, "CategoricalDtype")) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef inner, Attribute(Attribute(dtype, "categories"), "dtype"));
    return CheckPandasTimes(column, inner.get());
  }
  if (IsLoadedSubtype(type, pandas_module, "PeriodDtype"))
    return UnheldTimesError(column, UnheldTimes::kPeriods);
  if (IsLoadedSubtype(type, pandas_module, "IntervalDtype"))
    return UnheldTimesError(column, UnheldTimes::kIntervals);
  static constinit Name names[] = {"pyarrow_dtype", "tz"};
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef arrow,
                            OptionalAttribute(dtype, names[0]));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef zone,
      OptionalAttribute(arrow ? arrow.get() : dtype, names[1]));
  if (!zone || zone.get() == Py_None) return absl::OkStatus();
  return TimeZoneError(column, Str(zone.get()));
}

// Python objects, which is what booleans stay once their nulls are filled. For
// strings the tensor is null.
absl::StatusOr<Source> OpenPandasObjects(PyObject* column,
                                         const Require& require) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef array, AnyToArray(column));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef list,
                            Checked(PyArray_ToList(AsArray(array.get()))));
  if (!PyList_Check(list.get())) return Source();
  if (PyList_GET_SIZE(list.get()) == 0) {
    // It passes for strings, unless something else is asked for.
    const bool strings =
        require.dtype.value_or(DType::kString) == DType::kString &&
        (!require.shape.has_value() || require.shape->span().size() == 1);
    return strings ? Source() : OpenValues(list.get(), require);
  }
  const auto items = absl::MakeSpan(PySequence_Fast_ITEMS(list.get()),
                                    PyList_GET_SIZE(list.get()));
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string nulls, NullsOfColumn(column));
  const size_t valid = nulls.find('\0');
  if (nulls.size() == items.size() &&
      (valid != nulls.npos ? IsTimeScalar(items[valid])
                           : AsksForTimes(require) || IsTimeScalar(items[0]))) {
    for (size_t i = 0; i < items.size(); ++i) {
      if (nulls[i] != '\0' && !IsTimeScalar(items[i]))
        Py_SETREF(items[i], Py_NewRef(Py_None));
    }
  } else {
    NDBRIDGE_RETURN_IF_ERROR(RefuseNulls(column, nulls));
  }
  return IsText(items[0]) ? Source() : OpenRows(list.get(), require);
}

absl::StatusOr<Source> OpenPandasColumn(PyObject* column,
                                        const Require& require) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef dtype, Attribute(column, "dtype"));
  NDBRIDGE_RETURN_IF_ERROR(CheckPandasTimes(column, dtype.get()));
  if (IsLoadedSubtype(Py_TYPE(dtype.get()), pandas_module, "ArrowDtype"))
    return OpenArrowInPandas(column, require);
  NDBRIDGE_ASSIGN_OR_RETURN(const bool as_nan,
                            NullsMayBeNan(dtype.get(), require));
  if (as_nan) return Source();
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef name, Attribute(dtype.get(), "name"));
  if (Str(name.get()) == "object") return OpenPandasObjects(column, require);
  NDBRIDGE_ASSIGN_OR_RETURN(const std::string nulls, NullsOfColumn(column));
  absl::Status whole = RefuseNulls(column, nulls);
  if (whole.ok()) return Source();
  // Its values may be dates, among which a null is NaT.
  if (Str(name.get()) == "category") return OpenPandasObjects(column, require);
  return whole;
}

}  // namespace

absl::StatusOr<Source> OpenPandasObject(PyObject* object,
                                        const Require& require, PyRef& types) {
  static constinit Name extensions("pandas.api.extensions");
  PyTypeObject* type = Py_TYPE(object);
  if (IsLoadedSubtype(type, pandas_module, "DataFrame")) {
    NDBRIDGE_ASSIGN_OR_RETURN(const bool plain, IsPlainFrame(object, types));
    if (plain && !AsksForRecords(require)) return Source();
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef items, CallMethod(object, "items"));
    return JoinColumns(object, items.get(), require);
  }
  if (IsLoadedSubtype(type, pandas_module, "Series") ||
      IsLoadedSubtype(type, extensions, "ExtensionArray") ||
      (IsLoadedSubtype(type, pandas_module, "Index") &&
       !IsLoadedSubtype(type, pandas_module, "MultiIndex"))) {
    return OpenPandasColumn(object, require);
  }
  // Its coordinates keep pandas' dtypes, and their `__array__` drops the zone.
  static constinit Name xarray("xarray.core.common");
  if (IsLoadedSubtype(type, xarray, "AbstractArray")) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef dtype, Attribute(object, "dtype"));
    NDBRIDGE_RETURN_IF_ERROR(CheckPandasTimes(object, dtype.get()));
  }
  return Source();
}

}  // namespace ndbridge::inline v1::internal
