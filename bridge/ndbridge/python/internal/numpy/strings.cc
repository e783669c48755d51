#include "ndbridge/python/internal/numpy/strings.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ndbridge/convert/conform.h"
#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/numpy/api.h"

namespace ndbridge::inline v1::internal {
namespace {

std::vector<int64_t> IndexOfString(int64_t flat_index,
                                   absl::Span<const int64_t> shape) {
  std::vector<int64_t> index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; flat_index /= shape[axis]) {
    index[axis] = flat_index % shape[axis];
  }
  return index;
}

absl::Status NotAString(PyObject* item, int64_t flat_index,
                        absl::Span<const int64_t> shape) {
  const std::vector<int64_t> index = IndexOfString(flat_index, shape);
  if (PyLong_Check(item) && PyLong_AsLongLong(item) == -1 &&
      PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    return OverflowError("the integer at index ", FormatDims(index),
                         " does not fit in int64");
  }
  return NotTextError(index, TypeName(item));
}

// The bytes of an item, borrowed from it. Their address is null if it is no
// string, or with an exception set, if it has no UTF-8.
NDBRIDGE_INLINE std::string_view BytesOfItem(PyObject* item) {
  if (item == nullptr) return {};
  if (PyUnicode_Check(item)) {
    if (PyUnicode_IS_COMPACT_ASCII(item)) [[likely]] {
      return {static_cast<const char*>(PyUnicode_DATA(item)),
              static_cast<size_t>(PyUnicode_GET_LENGTH(item))};
    }
    Py_ssize_t size = 0;
    const char* data = PyUnicode_AsUTF8AndSize(item, &size);
    return {data, data != nullptr ? static_cast<size_t>(size) : 0};
  }
  if (!PyBytes_Check(item)) return {};
  return {PyBytes_AS_STRING(item), static_cast<size_t>(PyBytes_GET_SIZE(item))};
}

// NumPy stores whatever it is given, and fails only when the item is read.
absl::Status CheckStringsAreUtf8(absl::Span<const std::string_view> values,
                                 absl::Span<const int64_t> shape) {
  for (const std::string_view& value : values) {
    char bits = 0;
    for (const char byte : value) bits = static_cast<char>(bits | byte);
    if ((bits & 0x80) == 0) continue;
    const absl::StatusOr<PyRef> decoded = Checked(PyUnicode_DecodeUTF8(
        value.data(), static_cast<Py_ssize_t>(value.size()), nullptr));
    if (decoded.ok()) continue;
    if (!IsOrdinaryError(decoded.status())) return decoded.status();
    return ValueError("the string at index ",
                      FormatDims(IndexOfString(&value - values.data(), shape)),
                      " is not UTF-8, so it can only be bytes (",
                      decoded.status().message(), ")");
  }
  return absl::OkStatus();
}

absl::Status FillWithText(PyArrayObject* array,
                          absl::Span<const std::string_view> values) {
  NDBRIDGE_RETURN_IF_ERROR(CheckStringsAreUtf8(values, ShapeOf(array)));
  npy_string_allocator* allocator = NpyString_acquire_allocator(
      reinterpret_cast<PyArray_StringDTypeObject*>(PyArray_DESCR(array)));
  char* cell = PyArray_BYTES(array);
  const bool packed = std::ranges::all_of(values, [&](std::string_view value) {
    auto* place = reinterpret_cast<npy_packed_static_string*>(
        std::exchange(cell, cell + PyArray_ITEMSIZE(array)));
    return NpyString_pack(allocator, place, value.data(), value.size()) == 0;
  });
  NpyString_release_allocator(allocator);
  return packed ? absl::OkStatus() : NoMemory();
}

absl::Status FillWithBytes(PyArrayObject* array,
                           absl::Span<const std::string_view> values) {
  auto* items = static_cast<PyObject**>(PyArray_DATA(array));
  for (const std::string_view value : values) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it has a size.
    *items = PyBytes_FromStringAndSize(value.data(), std::ssize(value));
    if (*items++ == nullptr) return StatusFromPythonError();
  }
  return absl::OkStatus();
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

absl::StatusOr<PyRef> StringsToNumpy(const Tensor& tensor, bool text) {
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor dense,
      Conform(tensor, {.device = Device{}, .order = Order::kC}));
  const TensorView& view = dense.view();
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef array, Checked(PyArray_SimpleNew(static_cast<int>(view.rank()),
                                             AsPythonLengths(view.shape.data()),
                                             text ? NPY_VSTRING : NPY_OBJECT)));
  const auto values = absl::MakeSpan(
      static_cast<const std::string_view*>(view.data), view.size());
  NDBRIDGE_RETURN_IF_ERROR(
      (text ? FillWithText : FillWithBytes)(AsArray(array.get()), values));
  int64_t bytes = 0;
  for (const std::string_view value : values) bytes += std::ssize(value);
  CountCopy(bytes);
  return array;
}

absl::StatusOr<Tensor> StringsFromObjects(absl::Span<PyObject* const> items,
                                          absl::Span<const int64_t> shape) {
  // Reading the items twice is quicker than keeping a list of their bytes.
  int64_t bytes = std::ssize(items) * int64_t{sizeof(std::string_view)};
  for (PyObject* const& item : items) {
    const std::string_view value = BytesOfItem(item);
    if (value.data() == nullptr) [[unlikely]] {
      if (PyErr_Occurred() != nullptr) return StatusFromPythonError();
      return NotAString(item != nullptr ? item : Py_None, &item - items.data(),
                        shape);
    }
    if (AddOverflows(bytes, std::ssize(value), &bytes)) return NoMemory();
  }
  const Dims dims = shape;
  int64_t strides[kMaxRank];
  NDBRIDGE_ASSIGN_OR_RETURN(
      TensorView view,
      DenseView(DType::kString, dims, Order::kC, /*packed=*/false, strides));
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor memory,
                            Tensor::Allocate(DType::kUInt8, {bytes}));
  view.data = memory.view().data;
  auto* cell = static_cast<std::string_view*>(view.data);
  char* text = reinterpret_cast<char*>(cell + items.size());
  for (PyObject* item : items) {
    const std::string_view value = BytesOfItem(item);
    new (cell++) std::string_view(text, value.size());
    text = std::ranges::copy(value, text).out;
  }
  return Alias(memory, view);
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
  // NumPy decodes each of its text types.
  int flags = NPY_ARRAY_CARRAY_RO | NPY_ARRAY_ENSUREARRAY;
#ifdef Py_GIL_DISABLED
  flags |= NPY_ARRAY_ENSURECOPY;  // Other threads may replace the items.
#endif
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef objects,
      Checked(
          PyArray_FromArray(given, PyArray_DescrFromType(NPY_OBJECT), flags)));
  PyArrayObject* dense = AsArray(objects.get());
  return StringsFromObjects(
      absl::MakeSpan(static_cast<PyObject**>(PyArray_DATA(dense)),
                     PyArray_SIZE(dense)),
      ShapeOf(dense));
}

}  // namespace ndbridge::inline v1::internal
