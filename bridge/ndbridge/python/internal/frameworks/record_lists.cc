// A list of tuples as records, which is how `tolist()` and databases give them.
// Each field is imported as a list of its own, so it gets the usual checks.

#include <Python.h>

#include <cstddef>
#include <string>
#include <utility>

#include "ndbridge/convert/internal/copy.h"
#include "ndbridge/core/described.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/views.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/sources.h"

namespace ndbridge::inline v1::internal {
namespace {

// A named tuple is read by name, as a structured array is.
absl::StatusOr<PyRef> FieldOfRow(PyObject* row, PyObject* name,
                                 Py_ssize_t position, Py_ssize_t fields) {
  if (!PyTuple_Check(row))
    return TypeError("a record must be a tuple, not a ", TypeName(row));
  if (!PyTuple_CheckExact(row)) {
    static constinit Name names_name("_fields");
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef names,
                              OptionalAttribute(row, names_name));
    if (names) {
      const int found = PySequence_Contains(names.get(), name);
      if (found < 0) return StatusFromPythonError();
      if (found == 0) return TypeError("the named tuple lacks it");
      return Checked(PyObject_GetAttr(row, name));
    }
  }
  if (PyTuple_GET_SIZE(row) != fields) {
    return ValueError("the tuple has ", PyTuple_GET_SIZE(row),
                      " items, but the record has ", fields, " fields");
  }
  return PyRef::NewRef(PyTuple_GET_ITEM(row, position));
}

absl::Status FillField(const Tensor& records, PyObject* rows, size_t position) {
  const absl::Span<const RecordField> fields = FieldsOf(records.view().dtype);
  const RecordField& field = fields[position];
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef name,
      Checked(PyUnicode_FromStringAndSize(
          field.name.data(), static_cast<Py_ssize_t>(field.name.size()))));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef column, Checked(PyList_New(0)));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(rows); ++i) {
    const absl::StatusOr<PyRef> item =
        FieldOfRow(PyTuple_GET_ITEM(rows, i), name.get(),
                   static_cast<Py_ssize_t>(position), std::ssize(fields));
    if (!item.ok())
      return WithContext(item.status(), "the item at index " + FormatDims({i}));
    NDBRIDGE_RETURN_IF_ERROR(
        CheckedCode(PyList_Append(column.get(), item->get())));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor out, SelectField(records, field.name));
  const Require require = {.dtype = field.dtype,
                           .device = Device{},
                           .shape = Dims(out.view().shape),
                           .packed = false};
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor values,
                            ImportTensor(column.get(), &require));
  return CopyIntoView(out.view(), values.view(), {}, WithoutGil);
}

// The items of `lists`, a tuple of lists that must each have `length`.
absl::StatusOr<PyRef> JoinLists(PyObject* lists, Py_ssize_t length) {
  const Py_ssize_t count = PyTuple_GET_SIZE(lists);
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef items, Checked(PyTuple_New(count * length)));
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* list = PyTuple_GET_ITEM(lists, i);
    if (!PyList_Check(list))
      return TypeError("expected a list of records, not a ", TypeName(list));
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef own, Checked(PyList_AsTuple(list)));
    if (PyTuple_GET_SIZE(own.get()) != length) {
      return ValueError("the lists are ragged: one has ", length,
                        " items, and another ", PyTuple_GET_SIZE(own.get()));
    }
    for (Py_ssize_t k = 0; k < length; ++k) {
      PyTuple_SET_ITEM(items.get(), i * length + k,
                       Py_NewRef(PyTuple_GET_ITEM(own.get(), k)));
    }
  }
  return items;
}

}  // namespace

absl::StatusOr<Source> OpenRecordList(PyObject* list, DType dtype) {
  // Importing a field may run code that changes the lists, so they are copied.
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef rows, Checked(PySequence_Tuple(list)));
  int64_t lengths[kMaxRank];
  size_t rank = 0;
  for (PyRef level = PyRef::NewRef(rows.get());;) {
    lengths[rank++] = PyTuple_GET_SIZE(level.get());
    if (lengths[rank - 1] == 0) return Source();
    PyObject* first = PyTuple_GET_ITEM(level.get(), 0);
    if (PyTuple_Check(first)) break;
    if (!PyList_Check(first) || rank == kMaxRank) return Source();
    NDBRIDGE_ASSIGN_OR_RETURN(level, Checked(PyList_AsTuple(first)));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor whole,
      Tensor::Allocate(dtype, absl::MakeConstSpan(lengths, rank)));
  for (size_t axis = 1; axis < rank; ++axis) {
    NDBRIDGE_ASSIGN_OR_RETURN(rows, JoinLists(rows.get(), lengths[axis]));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor records,
                            Reshape(whole, {whole.view().size()}));
  for (size_t i = 0; const RecordField& field : FieldsOf(dtype)) {
    const absl::Status filled = FillField(records, rows.get(), i++);
    if (!filled.ok())
      return WithContext(filled, "field '" + std::string(field.name) + "'");
  }
  return Source{LocalTensor(std::move(whole)),
                {.copied = CopyReason::kSequence, .private_copy = true}};
}

}  // namespace ndbridge::inline v1::internal
