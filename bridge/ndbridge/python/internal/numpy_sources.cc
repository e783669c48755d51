// The sources that NumPy reads for us.

#include <algorithm>
#include <array>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/python/internal/array_view.h"
#include "ndbridge/python/internal/objects.h"
#include "ndbridge/python/internal/sources.h"
#include "ndbridge/python/internal/strings.h"

namespace ndbridge::inline v1::internal {
namespace {

// Null if numpy.ma was never imported, and so nothing can be masked.
PyRef MaskedArrayType() {
  static constinit Name module("numpy.ma");
  PyRef type = LoadedAttribute(module, "MaskedArray");
  return type && PyType_Check(type.get()) ? std::move(type) : PyRef();
}

// `descriptor` is borrowed, and may be null.
absl::StatusOr<PyRef> AnyToArray(PyObject* object, PyObject* descriptor,
                                 int flags) {
  return Checked(PyArray_FromAny(object, AsDescr(Py_XNewRef(descriptor)), 0, 0,
                                 flags, nullptr));
}

// Whether NumPy would read `object` item by item.
bool IsPlainSequence(PyObject* object) {
  if (PyList_CheckExact(object) || PyTuple_CheckExact(object)) return true;
  if (!PySequence_Check(object) || PyArray_IsAnyScalar(object) ||
      PyObject_CheckBuffer(object)) {
    return false;
  }
  return std::ranges::none_of(
      std::array{"__array__", "__array_interface__", "__array_struct__"},
      [object](const char* name) {
        return PyObject_HasAttrString(object, name) != 0;
      });
}

// NumPy would take a masked array's data and drop its mask, in a list too.
absl::Status RefuseMasks(PyObject* object, PyObject* masked, size_t depth) {
  if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(masked))) {
    return TypeError("a ", TypeName(object), " would lose its mask; pass its ",
                     ".filled() values, or its .data and .mask apart");
  }
  if (PyArray_Check(object) || PyArray_IsAnyScalar(object))
    return absl::OkStatus();
  if (!IsPlainSequence(object)) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef array,
                              AnyToArray(object, nullptr, 0));
    return RefuseMasks(array.get(), masked, depth);
  }
  if (depth == kMaxRank) {
    return ValueError("lists are nested deeper than ", kMaxRank, " levels");
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef items,
                            Checked(PySequence_Tuple(object)));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i) {
    PyObject* item = PyTuple_GET_ITEM(items.get(), i);
    if (PyFloat_CheckExact(item) || PyLong_CheckExact(item)) continue;
    NDBRIDGE_RETURN_IF_ERROR(RefuseMasks(item, masked, depth + 1));
  }
  return absl::OkStatus();
}

absl::Status RefuseMasks(PyObject* object) {
  const PyRef masked = MaskedArrayType();
  return masked ? RefuseMasks(object, masked.get(), 0) : absl::OkStatus();
}

// The new array that NumPy builds from Python values.
absl::StatusOr<PyRef> BuildArray(PyObject* values, const Require& require) {
  NDBRIDGE_RETURN_IF_ERROR(RefuseMasks(values));
  NDBRIDGE_ASSIGN_OR_RETURN(PyObject * objects, DescriptorOf(DType::kString));
  if (require.dtype == DType::kString) return AnyToArray(values, objects, 0);
  // Fixed-width text would drop trailing NULs, turn numbers into digits, and
  // pad every item to the longest.
  PyRef first = PyRef::NewRef(values);
  for (size_t depth = 0; depth <= kMaxRank; ++depth) {
    if (!IsPlainSequence(first.get())) break;
    const Py_ssize_t length = PySequence_Size(first.get());
    if (length < 0) return StatusFromPythonError();
    if (length == 0) {
      // No value suggests a dtype; bool casts to every number.
      if (!require.dtype.has_value()) break;
      NDBRIDGE_ASSIGN_OR_RETURN(PyObject * booleans,
                                DescriptorOf(DType::kBool));
      return AnyToArray(values, booleans, 0);
    }
    NDBRIDGE_ASSIGN_OR_RETURN(first,
                              Checked(PySequence_GetItem(first.get(), 0)));
  }
  if (PyBytes_Check(first.get()) || PyUnicode_Check(first.get())) {
    return AnyToArray(values, objects, 0);
  }
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef array, AnyToArray(values, nullptr, 0));
  const int guess = PyArray_TYPE(AsArray(array.get()));
  const DTypeKind kind = Info(require.dtype.value_or(DType::kBool)).kind;
  const bool integers =
      kind == DTypeKind::kSigned || kind == DTypeKind::kUnsigned;
  if (PyTypeNum_ISSTRING(guess)) return AnyToArray(values, objects, 0);
  if (!(guess == NPY_DOUBLE && integers) &&
      !(guess == NPY_OBJECT && kind == DTypeKind::kFloat)) {
    return array;
  }
  // These are also NumPy's guesses for integers beyond int64.
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef boxed,
                            AnyToArray(values, objects, NPY_ARRAY_CARRAY));
  const auto items = absl::MakeSpan(
      static_cast<PyObject**>(PyArray_DATA(AsArray(boxed.get()))),
      PyArray_SIZE(AsArray(boxed.get())));
  if (!std::ranges::all_of(items,
                           [](PyObject* item) { return PyLong_Check(item); }))
    return array;
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyObject * wide,
      DescriptorOf(!integers                    ? DType::kFloat64
                   : kind == DTypeKind::kSigned ? DType::kInt64
                                                : DType::kUInt64));
  return AnyToArray(values, wide, 0);
}

// An array over the object's own memory. A refusal is a ValueError, or from an
// `__array__` that knows no `copy` argument, a TypeError.
absl::StatusOr<PyRef> ShareArray(PyObject* object) {
  // NumPy follows a view's exporter to explain a wrong item size, and crashes
  // if C code made it without one. A view only borrows that pointer.
  if (PyMemoryView_Check(object) && PyMemoryView_GET_BASE(object) == nullptr) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef twin,
                              Checked(PyMemoryView_FromObject(object)));
    PyMemoryView_GET_BUFFER(twin.get())->obj = Py_None;
    return AnyToArray(twin.get(), nullptr, NPY_ARRAY_ENSURENOCOPY);
  }
  static constinit Name name("__array__");
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef method,
                            OptionalAttribute(object, name));
  if (!method) return AnyToArray(object, nullptr, NPY_ARRAY_ENSURENOCOPY);
  // Called directly, because NumPy would warn the user of our question.
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef keywords,
                            Checked(Py_BuildValue("{sO}", "copy", Py_False)));
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef array, Checked(PyObject_VectorcallDict(method.get(), nullptr, 0,
                                                   keywords.get())));
  if (PyArray_Check(array.get())) return array;
  return TypeError("__array__ returned ", TypeName(array.get()));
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

absl::StatusOr<Source> OpenArray(PyObject* array) {
  if (!IsExactArray(array)) NDBRIDGE_RETURN_IF_ERROR(RefuseMasks(array));
  const PyRef descriptor =
      PyRef::NewRef(AsObject(PyArray_DESCR(AsArray(array))));
  NDBRIDGE_ASSIGN_OR_RETURN(const NumpyDType type, Classify(descriptor.get()));
  if (type.dtype == DType::kString) {
    NDBRIDGE_ASSIGN_OR_RETURN(Tensor strings, StringsFromNumpy(array));
    return Source{LocalTensor(std::move(strings)),
                  {.copied = CopyReason::kStrings, .private_copy = true}};
  }
  if (AsObject(PyArray_DESCR(AsArray(array))) != descriptor.get()) {
    return RuntimeError("the array's dtype changed while it was being read");
  }
  // NumPy takes a buffer's or an array interface's layout on trust.
  const TensorView view = ViewOfArray(array, type.dtype);
  NDBRIDGE_RETURN_IF_ERROR(CheckMemory(view));
  Tensor tensor = WrapArray(array, view);
  if (!tensor) return NoMemoryForBlock();
  return Source{
      LocalTensor(std::move(tensor)),
      {.byte_swapped = type.byte_swapped,
       .must_copy = type.dtype == DType::kResource ? CopyReason::kStrings
                                                   : CopyReason::kNone}};
}

absl::StatusOr<Source> OpenThroughNumpy(PyObject* object,
                                        const Require& require) {
  const bool values = IsPlainSequence(object) || PyArray_IsAnyScalar(object);
  absl::StatusOr<PyRef> array =
      values ? BuildArray(object, require) : ShareArray(object);
  const bool shared = !values && array.ok();
  if (!values && absl::IsInvalidArgument(array.status())) {
    array = AnyToArray(object, nullptr, 0);
  }
  if (!array.ok()) return array.status();
  if (IsBoxed(object, array->get())) {
    return TypeError("cannot make a tensor from an object of type ",
                     TypeName(object));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(Source source, OpenArray(array->get()));
  if (!shared && source.facts.copied == CopyReason::kNone) {
    source.facts.copied = CopyReason::kSequence;
    // A record scalar is a view of its array, and so may an `__array__` be.
    source.facts.private_copy = values && !PyArray_IsScalar(object, Void);
    if (!source.facts.private_copy)
      source.facts.must_copy = CopyReason::kSequence;
    source.facts.guessed_dtype = values && !PyArray_IsScalar(object, Generic);
  }
  return source;
}

}  // namespace ndbridge::inline v1::internal
