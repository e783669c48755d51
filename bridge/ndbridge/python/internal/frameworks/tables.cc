#include "ndbridge/python/internal/frameworks/tables.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/convert/internal/engine.h"
#include "ndbridge/core/described.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/views.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/rounding.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/to_numpy.h"

namespace ndbridge::inline v1::internal {
namespace {

// The arguments of JoinColumns.
struct Frame {
  std::string Label(int64_t i) const {
    return absl::StrCat("column '", names[i], "'");
  }

  absl::Status Blame(int64_t i, const absl::Status& status) const {
    return WithContext(status,
                       absl::StrCat(Label(i), " of a ", TypeName(object)));
  }

  absl::StatusOr<Source> Open(int64_t i, const Require& require) const {
    absl::StatusOr<Source> column = open(i, require);
    if (column.ok()) return column;
    return Blame(i, column.status());
  }

  PyObject* object;
  absl::Span<const std::string> names;
  ColumnOpener open;
};

// The only column of a frame, which may then be shared.
absl::StatusOr<Source> AsFrame(Source column) {
  const absl::Span<const int64_t> shape = column.held.tensor.view().shape;
  std::vector<int64_t> lengths(shape.begin(), shape.end());
  lengths.insert(lengths.begin() + (shape.empty() ? 0 : 1), 1);
  NDBRIDGE_ASSIGN_OR_RETURN(column.held.tensor,
                            Reshape(column.held.tensor, lengths));
  return column;
}

// Columns can be stacked only if this says the same of them.
std::string DescribeColumn(const TensorView& view) {
  const DTypeKind kind = Info(view.dtype).kind;
  std::string what = view.dtype == DType::kString    ? "strings"
                     : kind == DTypeKind::kDatetime  ? "dates"
                     : kind == DTypeKind::kTimedelta ? "durations"
                                                     : "numbers";
  if (view.rank() > 1)
    absl::StrAppend(&what, " of shape ", FormatDims(view.shape.subspan(1)));
  return what;
}

absl::StatusOr<Source> StackColumns(const Frame& frame,
                                    const Require& require) {
  Require each;
  if (AsksForFloats(require) || AsksForTimes(require))
    each.dtype = require.dtype;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef arrays, Checked(PyList_New(0)));
  std::string before;
  bool times = false;
  for (int64_t i = 0; i < std::ssize(frame.names); ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Source column, frame.Open(i, each));
    const Tensor& tensor = column.held.tensor;
    std::string what = DescribeColumn(tensor.view());
    if (i != 0 && what != before) {
      return TypeError("a ", TypeName(frame.object), " has ", what, " in ",
                       frame.Label(i), " and ", before, " in ",
                       frame.Label(i - 1), ", which make no one tensor");
    }
    before = std::move(what);
    times = IsTime(tensor.view().dtype);
    NDBRIDGE_ASSIGN_OR_RETURN(PyRef array, ToNumpy(tensor));
    if (column.facts.byte_swapped) {
      NDBRIDGE_ASSIGN_OR_RETURN(array, CallMethod(array.get(), "byteswap"));
    }
    NDBRIDGE_RETURN_IF_ERROR(
        CheckedCode(PyList_Append(arrays.get(), array.get())));
  }
  // Each column stays in one piece, as in pandas' own array.
  PyRef stacked;
  if (times) {
    NDBRIDGE_ASSIGN_OR_RETURN(const Source exact,
                              OpenValues(arrays.get(), each));
    NDBRIDGE_ASSIGN_OR_RETURN(stacked, ToNumpy(exact.held.tensor));
  } else {
    NDBRIDGE_ASSIGN_OR_RETURN(
        stacked, CallImported("numpy", "stack", PyRef::NewRef(arrays.get())));
    NDBRIDGE_RETURN_IF_ERROR(
        CheckStackIsExact(frame.object, arrays.get(), stacked.get(), require));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef array,
                            CallMethod(stacked.get(), "swapaxes", "ii", 0, 1));
  NDBRIDGE_ASSIGN_OR_RETURN(Source source, OpenArray(array.get(), require));
  if (source.facts.copied == CopyReason::kNone)
    source.facts = {.copied = CopyReason::kSequence, .private_copy = true};
  return source;
}

absl::Status FillField(const Tensor& records, const RecordField& field,
                       const Source& column) {
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor part,
                            SelectField(records, field.name));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Tensor values,
      ConformSource(column.held.tensor,
                    {.dtype = field.dtype, .shape = Dims(part.view().shape)},
                    {.byte_swapped = column.facts.byte_swapped,
                     .guessed_dtype = column.facts.guessed_dtype},
                    WithoutGil));
  return RunCopy(part.view(), values.view(), {}, WithoutGil);
}

absl::StatusOr<Source> ColumnsAsRecords(const Frame& frame, DType dtype) {
  if (DescriptionOf(dtype).overlaps) {
    return TypeError("cannot convert columns to ", Info(dtype).name,
                     ", whose fields overlap");
  }
  std::multimap<std::string_view, int64_t> columns;
  for (int64_t i = 0; i < std::ssize(frame.names); ++i)
    columns.emplace(frame.names[i], i);
  Tensor records;
  for (const RecordField& field : FieldsOf(dtype)) {
    if (const size_t count = columns.count(field.name); count != 1) {
      return TypeError("a ", TypeName(frame.object), " has ", count,
                       " columns named '", std::string(field.name),
                       "', and records of ", Info(dtype).name, " need one");
    }
    const int64_t i = columns.find(field.name)->second;
    // A column without rows takes its other lengths from this.
    std::vector<int64_t> shape(field.shape.begin(), field.shape.end());
    shape.insert(shape.begin(), -1);
    Require each = {.shape = Dims(shape)};
    // Only these dtypes change how a column is read.
    if (IsTime(field.dtype) || Info(field.dtype).kind == DTypeKind::kRecord)
      each.dtype = field.dtype;
    NDBRIDGE_ASSIGN_OR_RETURN(const Source column, frame.Open(i, each));
    if (!records) {
      NDBRIDGE_ASSIGN_OR_RETURN(
          records, Tensor::Allocate(
                       dtype, column.held.tensor.view().shape.subspan(0, 1)));
    }
    // The dtype of an empty column of objects is only a guess.
    if (records.view().size() == 0) continue;
    if (const absl::Status filled = FillField(records, field, column);
        !filled.ok())
      return frame.Blame(i, filled);
  }
  return Source{LocalTensor(std::move(records)),
                {.copied = CopyReason::kSequence, .private_copy = true}};
}

}  // namespace

absl::Status NullError(PyObject* table, int64_t row, const char* column) {
  return TypeError(
      "a ", TypeName(table), " has a null in row ", row,
      column != nullptr ? absl::StrCat(" of column '", column, "'") : "",
      ", and a tensor has no nulls; fill or drop them first");
}

absl::StatusOr<Source> JoinColumns(PyObject* frame,
                                   absl::Span<const std::string> names,
                                   ColumnOpener open, const Require& require) {
  const Frame all = {frame, names, open};
  const bool records = AsksForRecords(require);
  if (names.size() == 1 && !records) {
    NDBRIDGE_ASSIGN_OR_RETURN(Source column, all.Open(0, require));
    return AsFrame(std::move(column));
  }
  if (!AllowsCopy(require)) {
    return RefuseCopy(
        CopyReason::kSequence,
        absl::StrCat("the columns of this ", TypeName(frame), " lie apart"),
        require);
  }
  return records ? ColumnsAsRecords(all, require.dtype.value_or(DType::kBool))
                 : StackColumns(all, require);
}

absl::StatusOr<Source> JoinColumns(PyObject* frame, PyObject* items,
                                   const Require& require) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef all, Checked(PySequence_Tuple(items)));
  std::vector<std::string> names;
  std::vector<PyRef> columns;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(all.get()); ++i) {
    PyObject* label = nullptr;
    PyObject* column = nullptr;
    if (PyArg_Parse(PyTuple_GET_ITEM(all.get(), i), "(OO)", &label, &column) ==
        0)
      return StatusFromPythonError();
    columns.push_back(PyRef::NewRef(column));
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef text, Checked(PyObject_Str(label)));
    names.push_back(Str(text.get()));
  }
  return JoinColumns(
      frame, names,
      [&columns](int64_t i, const Require& each) {
        return OpenSource(columns[i].get(), each);
      },
      require);
}

}  // namespace ndbridge::inline v1::internal
