// Arrays whose elements are lists, other arrays or times, as pandas and Arrow
// make of such columns.

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/internal/frameworks/times.h"
#include "ndbridge/python/internal/numpy/array_view.h"

namespace ndbridge::inline v1::internal {
namespace {

// One read-only array over `rows`, a list that is not empty, if they are evenly
// spaced views of one array. Otherwise null.
absl::StatusOr<PyRef> ViewOfRows(PyObject* rows) {
  const auto items =
      absl::MakeSpan(PySequence_Fast_ITEMS(rows), PyList_GET_SIZE(rows));
  if (!IsExactArray(items[0])) return PyRef();
  PyArrayObject* first = AsArray(items[0]);
  PyObject* whole = MemoryOwner(items[0]);
  if (whole == nullptr || !PyArray_Check(whole) || PyArray_SIZE(first) == 0 ||
      PyDataType_REFCHK(PyArray_DESCR(first)) ||
      std::cmp_greater_equal(PyArray_NDIM(first), kMaxRank)) {
    return PyRef();
  }
  int64_t step = PyArray_NBYTES(first);
  for (size_t i = 1; i < items.size(); ++i) {
    PyArrayObject* row = AsArray(items[i]);
    if (!IsExactArray(items[i]) || MemoryOwner(items[i]) != whole ||
        PyArray_DESCR(row) != PyArray_DESCR(first) ||
        ShapeOf(row) != ShapeOf(first) || StridesOf(row) != StridesOf(first)) {
      return PyRef();
    }
    const int64_t gap =
        PyArray_BYTES(row) - PyArray_BYTES(AsArray(items[i - 1]));
    if (i > 1 && gap != step) return PyRef();
    step = gap;
  }
  std::vector<int64_t> shape = {std::ssize(items)};
  std::vector<int64_t> strides = {step};
  shape.insert(shape.end(), ShapeOf(first).begin(), ShapeOf(first).end());
  strides.insert(strides.end(), StridesOf(first).begin(),
                 StridesOf(first).end());
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef view,
      Checked(PyArray_NewFromDescr(
          &PyArray_Type, AsDescr(Py_NewRef(AsObject(PyArray_DESCR(first)))),
          static_cast<int>(shape.size()), AsPythonLengths(shape.data()),
          AsPythonLengths(strides.data()), PyArray_DATA(first), 0, nullptr)));
  NDBRIDGE_RETURN_IF_ERROR(CheckedCode(
      PyArray_SetBaseObject(AsArray(view.get()), Py_NewRef(whole))));
  return view;
}

}  // namespace

absl::StatusOr<PyRef> ListOfObjects(PyObject* object) {
  PyArrayObject* array = AsArray(object);
  if (!PyArray_ISOBJECT(array) || PyArray_NDIM(array) == 0 ||
      PyArray_SIZE(array) == 0) {
    return PyRef();
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef first, Checked(PyArray_GETITEM(array, PyArray_BYTES(array))));
  if (PyArray_IsAnyScalar(first.get()) && !IsTimeScalar(first.get()))
    return PyRef();
  NDBRIDGE_RETURN_IF_ERROR(RefuseMaskOrUnit(object));
  return Checked(PyArray_ToList(array));
}

absl::StatusOr<Source> OpenRows(PyObject* rows, const Require& require) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef view, ViewOfRows(rows));
  if (view) return OpenArray(view.get(), require);
  if (AllowsCopy(require)) return OpenValues(rows, require);
  return RefuseCopy(CopyReason::kSequence,
                    "the rows are Python objects that lie apart", require);
}

absl::StatusOr<Source> OpenAnyArray(PyObject* array, const Require& require) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef rows, ListOfObjects(array));
  return rows ? OpenRows(rows.get(), require) : OpenArray(array, require);
}

}  // namespace ndbridge::inline v1::internal
