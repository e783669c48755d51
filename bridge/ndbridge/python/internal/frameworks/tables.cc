#include "ndbridge/python/internal/frameworks/tables.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/views.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/rounding.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "ndbridge/python/internal/numpy/strings.h"
#include "ndbridge/python/to_numpy.h"

namespace ndbridge::inline v1::internal {
namespace {

constinit Name pandas_module("pandas");

// One of the pairs that StackColumns takes. Sets `name`.
absl::StatusOr<Source> OpenNamedColumn(PyObject* frame, PyObject* item,
                                       const Require& require,
                                       std::string& name) {
  PyObject* label = nullptr;
  PyObject* column = nullptr;
  if (PyArg_Parse(item, "(OO)", &label, &column) == 0)
    return StatusFromPythonError();
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef text, Checked(PyObject_Str(label)));
  name = absl::StrCat("column '", Str(text.get()), "'");
  absl::StatusOr<Source> source = OpenSource(column, require);
  if (source.ok()) return source;
  return WithContext(source.status(),
                     absl::StrCat(name, " of a ", TypeName(frame)));
}

// The only column of a frame, which may then be shared.
absl::StatusOr<Source> AsFrame(Source column) {
  const absl::Span<const int64_t> shape = column.held.tensor.view().shape;
  std::vector<int64_t> lengths(shape.begin(), shape.end());
  lengths.insert(lengths.begin() + (shape.empty() ? 0 : 1), 1);
  NDBRIDGE_ASSIGN_OR_RETURN(column.held.tensor,
                            Reshape(column.held.tensor, lengths));
  return column;
}

// Whether NumPy's own arrays hold all the columns, and pandas finds a dtype for
// them all. Booleans beside numbers it makes objects. Sets `all` to the dtypes.
absl::StatusOr<bool> IsPlainFrame(PyObject* frame, PyRef& all) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef types, Attribute(frame, "dtypes"));
  NDBRIDGE_ASSIGN_OR_RETURN(all, Checked(PySequence_Tuple(types.get())));
  const Py_ssize_t count = PyTuple_GET_SIZE(all.get());
  Py_ssize_t booleans = 0;
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* type = PyTuple_GET_ITEM(all.get(), i);
    if (!PyArray_DescrCheck(type) || !PyDataType_ISNUMBER(AsDescr(type)))
      return false;
    booleans += AsDescr(type)->type_num == NPY_BOOL ? 1 : 0;
  }
  return booleans == 0 || booleans == count;
}

// NumPy's letter for the kind of `dtype`, which pandas' own dtypes have too.
absl::StatusOr<char> KindOf(PyObject* dtype) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef kind, Attribute(dtype, "kind"));
  return Str(kind.get())[0];
}

// Whether the nulls of a column of `dtype` may arrive as NaN: because NaN is
// what the column holds, or because it has numbers and floats are asked for.
absl::StatusOr<bool> NullsMayBeNan(PyObject* dtype, const Require& require) {
  if (PyArray_DescrCheck(dtype)) return AsDescr(dtype)->type_num != NPY_OBJECT;
  if (IsLoadedSubtype(Py_TYPE(dtype), pandas_module, "CategoricalDtype")) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef inner, Attribute(Attribute(dtype, "categories"), "dtype"));
    NDBRIDGE_ASSIGN_OR_RETURN(const char kind, KindOf(inner.get()));
    return AsksForFloats(require) &&
           (kind == 'i' || kind == 'u' || kind == 'f');
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const char kind, KindOf(dtype));
  if (kind == 'i' || kind == 'u') return AsksForFloats(require);
  if (kind != 'f' && kind != 'c') return false;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef null, Attribute(dtype, "na_value"));
  return AsksForFloats(require) || PyFloat_Check(null.get());
}

absl::Status RefuseNulls(PyObject* column) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef nulls, CallMethod(column, "isna"));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef flags,
                            AnyToArray(nulls.get(), NPY_ARRAY_CARRAY_RO));
  PyArrayObject* array = AsArray(flags.get());
  if (PyArray_TYPE(array) != NPY_BOOL)
    return TypeError(TypeName(column), ".isna() gave no booleans");
  const std::string_view bytes(PyArray_BYTES(array), PyArray_SIZE(array));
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

absl::StatusOr<Source> OpenPandasColumn(PyObject* column,
                                        const Require& require) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef dtype, Attribute(column, "dtype"));
  if (IsLoadedSubtype(Py_TYPE(dtype.get()), pandas_module, "ArrowDtype"))
    return OpenArrowInPandas(column, require);
  NDBRIDGE_ASSIGN_OR_RETURN(const bool as_nan,
                            NullsMayBeNan(dtype.get(), require));
  if (as_nan) return Source();
  NDBRIDGE_RETURN_IF_ERROR(RefuseNulls(column));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef name, Attribute(dtype.get(), "name"));
  if (Str(name.get()) != "object") return Source();
  // Python objects, which is what booleans stay once their nulls are filled.
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef list, CallMethod(column, "tolist"));
  if (!PyList_Check(list.get()) || PyList_GET_SIZE(list.get()) == 0 ||
      IsText(PyList_GET_ITEM(list.get(), 0))) {
    return Source();
  }
  return OpenValues(list.get(), require);
}

}  // namespace

absl::Status NullError(PyObject* table, int64_t row, const char* column) {
  return TypeError(
      "a ", TypeName(table), " has a null in row ", row,
      column != nullptr ? absl::StrCat(" of column '", column, "'") : "",
      ", and a tensor has no nulls; fill or drop them first");
}

absl::StatusOr<Source> StackColumns(PyObject* frame, PyObject* items,
                                    const Require& require) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef all, Checked(PySequence_Tuple(items)));
  const Py_ssize_t count = PyTuple_GET_SIZE(all.get());
  std::string name;
  if (count == 1) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        Source column,
        OpenNamedColumn(frame, PyTuple_GET_ITEM(all.get(), 0), require, name));
    return AsFrame(std::move(column));
  }
  if (!AllowsCopy(require)) {
    return RefuseCopy(
        CopyReason::kSequence,
        absl::StrCat("the columns of this ", TypeName(frame), " lie apart"),
        require);
  }
  Require each;
  if (AsksForFloats(require)) each.dtype = require.dtype;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef arrays, Checked(PyList_New(0)));
  std::string kinds[2];  // A column of numbers, and one of strings.
  for (Py_ssize_t i = 0; i < count; ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const Source column,
        OpenNamedColumn(frame, PyTuple_GET_ITEM(all.get(), i), each, name));
    const Tensor& tensor = column.held.tensor;
    kinds[tensor.view().dtype == DType::kString ? 1 : 0] = name;
    if (!kinds[0].empty() && !kinds[1].empty()) {
      return TypeError("a ", TypeName(frame), " has numbers in ", kinds[0],
                       " and strings in ", kinds[1],
                       ", and a tensor has one dtype");
    }
    NDBRIDGE_ASSIGN_OR_RETURN(PyRef array, ToNumpy(tensor));
    if (column.facts.byte_swapped) {
      NDBRIDGE_ASSIGN_OR_RETURN(array, CallMethod(array.get(), "byteswap"));
    }
    NDBRIDGE_RETURN_IF_ERROR(
        CheckedCode(PyList_Append(arrays.get(), array.get())));
  }
  // Each column stays in one piece, as in pandas' own array.
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef stacked,
      CallImported("numpy", "stack", PyRef::NewRef(arrays.get())));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckStackIsExact(frame, arrays.get(), stacked.get(), require));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef array,
                            CallMethod(stacked.get(), "swapaxes", "ii", 0, 1));
  NDBRIDGE_ASSIGN_OR_RETURN(Source source, OpenArray(array.get(), require));
  if (source.facts.copied == CopyReason::kNone)
    source.facts = {.copied = CopyReason::kSequence, .private_copy = true};
  return source;
}

absl::StatusOr<Source> OpenPandasObject(PyObject* object,
                                        const Require& require, PyRef& types) {
  static constinit Name extensions("pandas.api.extensions");
  PyTypeObject* type = Py_TYPE(object);
  if (IsLoadedSubtype(type, pandas_module, "DataFrame")) {
    NDBRIDGE_ASSIGN_OR_RETURN(const bool plain, IsPlainFrame(object, types));
    if (plain) return Source();
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef items, CallMethod(object, "items"));
    return StackColumns(object, items.get(), require);
  }
  if (IsLoadedSubtype(type, pandas_module, "Series") ||
      IsLoadedSubtype(type, extensions, "ExtensionArray") ||
      (IsLoadedSubtype(type, pandas_module, "Index") &&
       !IsLoadedSubtype(type, pandas_module, "MultiIndex"))) {
    return OpenPandasColumn(object, require);
  }
  return Source();
}

}  // namespace ndbridge::inline v1::internal
