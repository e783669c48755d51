#include "ndbridge/python/internal/frameworks/rounding.h"

#include <cmath>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/types/span.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/numpy/arrays.h"

namespace ndbridge::inline v1::internal {
namespace {

// Every integer below this is a float64.
constexpr double kExactLimit = int64_t{1} << 53;

// Narrower floats are chosen only for integers that they hold.
bool MayHaveRounded(PyObject* array, const Require& require) {
  const int type = PyArray_TYPE(AsArray(array));
  return (type == NPY_DOUBLE || type == NPY_CDOUBLE) &&
         Info(require.dtype.value_or(DType::kBool)).kind < DTypeKind::kFloat;
}

absl::StatusOr<bool> HasHugeValue(PyObject* array) {
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef dense,
      AnyToArray(array, NPY_ARRAY_CARRAY_RO | NPY_ARRAY_NOTSWAPPED));
  for (const double value : absl::MakeSpan(
           static_cast<const double*>(PyArray_DATA(AsArray(dense.get()))),
           PyArray_NBYTES(AsArray(dense.get())) / sizeof(double))) {
    if (std::abs(value) >= kExactLimit) return true;
  }
  return false;
}

// The types that a column or a frame says it has, in the spelling of pandas,
// polars or pyarrow. Null if it does not say.
absl::StatusOr<PyRef> DeclaredTypes(PyObject* frame) {
  static constinit Name names[] = {"dtypes", "dtype", "type", "schema"};
  for (Name& name : names) {
    NDBRIDGE_ASSIGN_OR_RETURN(PyRef types, OptionalAttribute(frame, name));
    if (types) return types;
  }
  return PyRef();
}

// By its description, which also shows the types inside a list or a category.
absl::StatusOr<bool> HasWideIntegers(PyObject* type) {
  if (PyArray_DescrCheck(type)) {
    return PyDataType_ISINTEGER(AsDescr(type)) &&
           PyDataType_ELSIZE(AsDescr(type)) == sizeof(int64_t);
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef text, Checked(PyObject_Repr(type)));
  return absl::StrContains(absl::AsciiStrToLower(Str(text.get())), "int64");
}

absl::Status RefuseHugeValues(PyObject* frame, PyObject* floats) {
  NDBRIDGE_ASSIGN_OR_RETURN(const bool huge, HasHugeValue(floats));
  if (!huge) return absl::OkStatus();
  return ValueError(
      "a ", TypeName(frame),
      " gives its integers as float64, because of its other columns or of "
      "nulls, and that may have rounded those from 2**53 up; pass the column "
      "alone, or ask for a float dtype");
}

}  // namespace

absl::Status CheckValuesAreExact(PyObject* values, PyObject* array,
                                 const Require& require) {
  if (!MayHaveRounded(array, require)) return absl::OkStatus();
  NDBRIDGE_ASSIGN_OR_RETURN(const bool huge, HasHugeValue(array));
  if (!huge) return absl::OkStatus();
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef boxed, AnyToArray(values, NPY_ARRAY_CARRAY, DType::kString));
  for (PyObject* item : absl::MakeSpan(
           static_cast<PyObject**>(PyArray_DATA(AsArray(boxed.get()))),
           PyArray_SIZE(AsArray(boxed.get())))) {
    if (!PyLong_Check(item) && !PyArray_IsScalar(item, Integer) &&
        !(PyArray_Check(item) && PyArray_ISINTEGER(AsArray(item)))) {
      continue;
    }
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef exact, Checked(PyNumber_Index(item)));
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef rounded,
                              Checked(PyNumber_Float(exact.get())));
    if (PyObject_RichCompareBool(exact.get(), rounded.get(), Py_EQ) != 1) {
      return ValueError("these values have only float64 in common, which would",
                        " round the integer ", Str(exact.get()),
                        "; ask for a float dtype to allow that");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckColumnsAreExact(PyObject* frame, PyRef types, PyObject* array,
                                  const Require& require) {
  if (!MayHaveRounded(array, require)) return absl::OkStatus();
  if (!types) {
    NDBRIDGE_ASSIGN_OR_RETURN(types, DeclaredTypes(frame));
  }
  if (!types) return absl::OkStatus();
  // A frame has one type for each column of the array.
  PyRef columns;
  if (PyArray_NDIM(AsArray(array)) == 2 && !PyArray_DescrCheck(types.get())) {
    absl::StatusOr<PyRef> each = Checked(PySequence_Tuple(types.get()));
    // One type for all is not iterable.
    if (!each.ok() && !IsOrdinaryError(each.status())) return each.status();
    if (each.ok()) columns = *std::move(each);
  }
  if (!columns ||
      PyTuple_GET_SIZE(columns.get()) != PyArray_DIM(AsArray(array), 1)) {
    NDBRIDGE_ASSIGN_OR_RETURN(const bool wide, HasWideIntegers(types.get()));
    return wide ? RefuseHugeValues(frame, array) : absl::OkStatus();
  }
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(columns.get()); ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const bool wide, HasWideIntegers(PyTuple_GET_ITEM(columns.get(), i)));
    if (!wide) continue;
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef index,
                              Checked(Py_BuildValue("(On)", Py_Ellipsis, i)));
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef column,
                              Checked(PyObject_GetItem(array, index.get())));
    NDBRIDGE_RETURN_IF_ERROR(RefuseHugeValues(frame, column.get()));
  }
  return absl::OkStatus();
}

absl::Status CheckStackIsExact(PyObject* frame, PyObject* columns,
                               PyObject* stack, const Require& require) {
  if (!MayHaveRounded(stack, require)) return absl::OkStatus();
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(columns); ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(const bool wide,
                              HasWideIntegers(AsObject(PyArray_DESCR(
                                  AsArray(PyList_GET_ITEM(columns, i))))));
    if (!wide) continue;
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef floats,
                              Checked(PySequence_GetItem(stack, i)));
    NDBRIDGE_RETURN_IF_ERROR(RefuseHugeValues(frame, floats.get()));
  }
  return absl::OkStatus();
}

}  // namespace ndbridge::inline v1::internal
