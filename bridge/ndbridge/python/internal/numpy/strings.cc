#include "ndbridge/python/internal/numpy/strings.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ndbridge/convert/conform.h"
#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/numpy/api.h"

namespace ndbridge::inline v1::internal {
namespace {

absl::Status NotAString(PyObject* item, int64_t flat_index,
                        absl::Span<const int64_t> shape) {
  std::vector<int64_t> index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; flat_index /= shape[axis]) {
    index[axis] = flat_index % shape[axis];
  }
  if (PyLong_Check(item) && PyLong_AsLongLong(item) == -1 &&
      PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    return OverflowError("the integer at index ", FormatDims(index),
                         " does not fit in int64");
  }
  return NotTextError(index, TypeName(item));
}

}  // namespace

absl::Status CheckStringsAllowed(const Require& require) {
  if (require.writable)
    return TypeError("a string tensor cannot be written to");
  return CheckCopyAllowed(CopyReason::kStrings, {}, require);
}

absl::Status NotTextError(absl::Span<const int64_t> index,
                          const std::string& type) {
  return TypeError("an array of objects or text must hold only bytes or str, ",
                   "but index ", FormatDims(index), " holds ", type);
}

absl::StatusOr<PyRef> StringsToNumpy(const Tensor& tensor) {
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor dense,
      Conform(tensor, {.device = Device{}, .order = Order::kC}));
  const TensorView& view = dense.view();
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef array, Checked(PyArray_SimpleNew(static_cast<int>(view.rank()),
                                             AsPythonLengths(view.shape.data()),
                                             NPY_OBJECT)));
  auto* items = static_cast<PyObject**>(PyArray_DATA(AsArray(array.get())));
  int64_t bytes = 0;
  for (std::string_view value : absl::MakeSpan(
           static_cast<const std::string_view*>(view.data), view.size())) {
    const auto size = static_cast<Py_ssize_t>(value.size());
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it has a size.
    *items = PyBytes_FromStringAndSize(value.data(), size);
    if (*items++ == nullptr) return StatusFromPythonError();
    bytes += size;
  }
  CountCopy(bytes);
  return array;
}

absl::StatusOr<Tensor> StringsFromNumpy(PyObject* array,
                                        const Require& require) {
  // What the dtype or the first item rules out is refused before any work.
  PyArrayObject* given = AsArray(array);
  if (PyArray_TYPE(given) == NPY_OBJECT && PyArray_SIZE(given) != 0) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef first,
        Checked(PyArray_GETITEM(given, PyArray_BYTES(given))));
    if (!IsText(first.get())) return NotAString(first.get(), 0, ShapeOf(given));
  }
  NDBRIDGE_RETURN_IF_ERROR(CheckStringsAllowed(require));
  if (require.dtype.has_value()) {
    NDBRIDGE_RETURN_IF_ERROR(CheckCast(DType::kString, *require.dtype));
  }
  // NumPy decodes each of its text types. The private copy also keeps the
  // items alive, whatever other threads do to `array`.
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef objects,
      Checked(PyArray_FromArray(
          given, PyArray_DescrFromType(NPY_OBJECT),
          NPY_ARRAY_CARRAY | NPY_ARRAY_ENSURECOPY | NPY_ARRAY_ENSUREARRAY)));
  PyArrayObject* dense = AsArray(objects.get());
  auto* items = static_cast<PyObject**>(PyArray_DATA(dense));
  std::vector<std::string_view> values;
  values.reserve(PyArray_SIZE(dense));
  for (int64_t i = 0, size = PyArray_SIZE(dense); i < size; ++i) {
    PyObject* item = items[i] != nullptr ? items[i] : Py_None;
    if (PyBytes_Check(item)) {
      values.emplace_back(PyBytes_AS_STRING(item), PyBytes_GET_SIZE(item));
    } else if (PyUnicode_Check(item)) {
      NDBRIDGE_ASSIGN_OR_RETURN(values.emplace_back(), Utf8(item));
    } else {
      return NotAString(item, i, ShapeOf(dense));
    }
  }
  return Tensor::FromStrings(values, ShapeOf(dense));
}

}  // namespace ndbridge::inline v1::internal
