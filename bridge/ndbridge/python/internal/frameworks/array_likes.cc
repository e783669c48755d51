// Objects that NumPy turns into arrays for us: buffers, data frames and the
// like.

#include <utility>

#include "absl/strings/string_view.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/cpython/private_api.h"
#include "ndbridge/python/internal/frameworks/rounding.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/internal/frameworks/tables.h"
#include "ndbridge/python/internal/frameworks/times.h"
#include "ndbridge/python/internal/numpy/array_view.h"

namespace ndbridge::inline v1::internal {
namespace {

// An array over the memory that the object offers as a buffer, or through the
// array interface. A refusal is a ValueError.
absl::StatusOr<PyRef> ShareArray(PyObject* object) {
  // NumPy follows a view's exporter to explain a wrong item size, and crashes
  // if C code made it without one.
  if (PyMemoryView_Check(object) && PyMemoryView_GET_BASE(object) == nullptr) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef twin,
                              Checked(PyMemoryView_FromObject(object)));
    SetExporterToNone(twin.get());
    return AnyToArray(twin.get(), NPY_ARRAY_ENSURENOCOPY);
  }
  return AnyToArray(object, NPY_ARRAY_ENSURENOCOPY);
}

// Called directly, because NumPy would warn the user of our question.
absl::StatusOr<PyRef> CallDunderArray(PyObject* method, bool copy) {
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef keywords,
      Checked(Py_BuildValue("{sO}", "copy", copy ? Py_True : Py_False)));
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef array,
      Checked(PyObject_VectorcallDict(method, nullptr, 0, keywords.get())));
  if (PyArray_Check(array.get())) return array;
  return TypeError("__array__ returned ", TypeName(array.get()));
}

// Whether nothing else refers to a writable array, or to one that it is a view
// of. Not every `__array__` that is asked for a copy makes one.
bool IsPrivate(PyObject* array) {
  if (!PyArray_ISWRITEABLE(AsArray(array))) return false;
  for (; array != nullptr; array = MemoryOwner(array)) {
    if (ReferenceCount(array) != 1 || PyMemoryView_Check(array)) return false;
    if (!PyArray_Check(array)) break;
  }
  return true;
}

// Whether the memory of an array was made for this call: NumPy owns it, and
// nothing else refers to it. A new view of another object's memory is not.
bool IsFresh(PyObject* array) {
  if (PyArray_SIZE(AsArray(array)) == 0) return false;
  for (; array != nullptr; array = MemoryOwner(array)) {
    if (ReferenceCount(array) != 1 || !PyArray_Check(array)) return false;
  }
  return true;
}

// Whether Dask computes the object's values. IsFresh cannot be relied on for
// those, because one of its threads may still refer to the result.
absl::StatusOr<bool> IsComputedByDask(PyObject* object) {
  static constinit Name dask("dask.base");
  if (IsLoadedSubtype(Py_TYPE(object), dask, "DaskMethodsMixin")) return true;
  static constinit Name xarray("xarray.core.common");
  if (!IsLoadedSubtype(Py_TYPE(object), xarray, "AbstractArray")) return false;
  static constinit Name name("chunks");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef chunks,
                            OptionalAttribute(object, name));
  return chunks && chunks.get() != Py_None;
}

constexpr char kMakesNewArrays[] = "it makes a new array each time";

// What `method`, the object's `__array__`, gives when it is asked not to copy.
absl::StatusOr<PyRef> AskToShare(PyObject* object, PyObject* method) {
  NDBRIDGE_ASSIGN_OR_RETURN(const bool computed, IsComputedByDask(object));
  if (computed) return ValueError(kMakesNewArrays);
  return CallDunderArray(method, /*copy=*/false);
}

absl::Status RefuseUnshared(PyObject* object, absl::string_view why,
                            const Require& require) {
  return RefuseCopy(CopyReason::kSequence,
                    absl::StrCat("a ", TypeName(object),
                                 " has no memory to share (", why, ")"),
                    require);
}

// The array of an object that would not share one. `method` may be null.
absl::StatusOr<PyRef> CopyArray(PyObject* object, PyObject* method) {
  if (method != nullptr) {
    absl::StatusOr<PyRef> array = CallDunderArray(method, /*copy=*/true);
    // It may know no such argument.
    if (!absl::IsInvalidArgument(array.status())) return array;
  }
  return AnyToArray(object);
}

// NumPy wraps what it does not understand in an array of rank 0.
bool IsBoxed(PyObject* object, PyObject* converted) {
  PyArrayObject* array = AsArray(converted);
  return PyArray_NDIM(array) == 0 && PyArray_TYPE(array) == NPY_OBJECT &&
         *static_cast<PyObject**>(PyArray_DATA(array)) == object &&
         !PyBytes_Check(object) && !PyUnicode_Check(object) &&
         !PyLong_Check(object);
}

}  // namespace

absl::StatusOr<Source> OpenThroughNumpy(PyObject* object,
                                        const Require& require) {
  NDBRIDGE_ASSIGN_OR_RETURN(const bool sequence, IsPlainSequence(object));
  if (sequence || PyArray_IsAnyScalar(object) || IsTimeScalar(object)) {
    return OpenValues(object, require);
  }
  static constinit Name name("__array__");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef method,
                            OptionalAttribute(object, name));
  PyRef types;
  if (method) {
    absl::StatusOr<Source> table = OpenPandasObject(object, require, types);
    if (!table.ok() || table->held.tensor) return table;
  }
  absl::StatusOr<PyRef> array =
      method ? AskToShare(object, method.get()) : ShareArray(object);
  // Not every `__array__` that cannot share says so.
  const bool fresh = method && array.ok() && IsFresh(array->get());
  if (fresh && !AllowsCopy(require))
    return RefuseUnshared(object, kMakesNewArrays, require);
  const bool shared = array.ok() && !fresh;
  // The protocol's refusal is a ValueError, but polars' is a RuntimeError.
  if (method ? IsOrdinaryError(array.status())
             : absl::IsInvalidArgument(array.status())) {
    if (method && !AllowsCopy(require))
      return RefuseUnshared(object, array.status().message(), require);
    array = CopyArray(object, method.get());
  }
  if (!array.ok()) return array.status();
  if (IsBoxed(object, array->get())) {
    return TypeError("cannot make a tensor from an object of type ",
                     TypeName(object));
  }
  const bool is_private = !shared && IsPrivate(array->get());
  if (method) {
    NDBRIDGE_RETURN_IF_ERROR(
        CheckColumnsAreExact(object, std::move(types), array->get(), require));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Source source, OpenAnyArray(array->get(), require));
  if (!shared && source.facts.copied == CopyReason::kNone) {
    source.facts.copied = CopyReason::kSequence;
    source.facts.private_copy = is_private;
    if (!is_private && !fresh) source.facts.must_copy = CopyReason::kSequence;
  }
  return source;
}

}  // namespace ndbridge::inline v1::internal
