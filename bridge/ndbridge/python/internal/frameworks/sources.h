// Taking each kind of Python object as it is, before any requirement applies.
// Everything needs the GIL. `require` only guides a source that must be asked
// for a form, or that can refuse a forbidden copy before making it.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_SOURCES_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_SOURCES_H_

#include <Python.h>

#include <cstdint>

#include "absl/status/statusor.h"
#include "ndbridge/convert/require.h"
#include "ndbridge/python/internal/numpy/arrays.h"
#include "ndbridge/python/py_ref.h"

namespace ndbridge::inline v1::internal {

// Any object.
absl::StatusOr<Source> OpenSource(PyObject* object, const Require& require);

// Whether the view of `source` says all that a requirement can ask about, so
// that a tensor which meets one can be used as it is.
inline bool IsAllThereIs(const Source& source) {
  const TensorRep& rep = *TensorAccess::Get(source.held.tensor);
  return rep.ready == nullptr &&
         rep.view.device.type != DeviceType::kCudaManaged &&
         source.facts == SourceFacts();
}

// The second half of an import: applies `require` to what `object` gave.
absl::StatusOr<Tensor> FinishOpened(PyObject* object, const Source& source,
                                    const Require& require);

inline bool IsListOrTuple(PyObject* object) {
  return PyList_CheckExact(object) || PyTuple_CheckExact(object);
}

// A copy of such a list of Python's numbers, of strings or of like arrays. For
// one with anything else the tensor is null.
absl::StatusOr<Source> OpenPlainList(PyObject* list, const Require& require);

// A copy of such a list of tuples, each of which has the fields of one record
// of `dtype`. The lists may nest. If their first item is not a tuple, the
// tensor is null.
absl::StatusOr<Source> OpenRecordList(PyObject* list, DType dtype);

// A scalar, or a sequence that NumPy would read item by item.
absl::StatusOr<bool> IsPlainSequence(PyObject* object);
absl::StatusOr<Source> OpenValues(PyObject* values, const Require& require);

// The nested lists of an ndarray of objects that begins with no number and no
// string. For any other ndarray, null.
absl::StatusOr<PyRef> ListOfObjects(PyObject* array);

// OpenValues for the items of a column, in a list that is not empty and that
// nobody else has. It shares rows that are evenly spaced in one array.
absl::StatusOr<Source> OpenRows(PyObject* rows, const Require& require);

// OpenArray, or OpenRows for such objects.
absl::StatusOr<Source> OpenAnyArray(PyObject* array, const Require& require);

// A scalar or a sequence, or whatever else NumPy turns into an array.
absl::StatusOr<Source> OpenThroughNumpy(PyObject* object,
                                        const Require& require);

// The object's `__array_namespace__`, or null.
absl::StatusOr<PyRef> ArrayNamespaceMethod(PyObject* object);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_SOURCES_H_
