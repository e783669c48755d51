#include "python_ext/dtype_type.h"

#include <cstddef>
#include <string>
#include <string_view>

#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/numpy/dtypes.h"
#include "python_ext/arguments.h"

namespace ndbridge::python_ext {
namespace {

struct Object {
  PyObject header;
  DType dtype;
};

PyObject* objects[internal::kDTypeCount];

const DTypeInfo& InfoOf(PyObject* self) {
  return Info(reinterpret_cast<Object*>(self)->dtype);
}

PyObject* GetName(PyObject* self) {
  return PyUnicode_FromString(InfoOf(self).name);
}

// As with np.dtype, `tensor.dtype == "float32"` holds.
PyObject* Compare(PyObject* self, PyObject* other, int operation) {
  return Enter([&]() -> absl::StatusOr<PyRef> {
    if (operation == Py_EQ || operation == Py_NE) {
      const absl::StatusOr<DType> dtype = ParseDType(other);
      if (dtype.ok()) {
        const bool equal = *dtype == InfoOf(self).dtype;
        return Checked(PyBool_FromLong(equal == (operation == Py_EQ)));
      }
      if (!absl::IsInvalidArgument(dtype.status())) return dtype.status();
    }
    return PyRef::NewRef(Py_NotImplemented);
  });
}

Py_hash_t Hash(PyObject* self) {
  const PyRef name = PyRef::Steal(GetName(self));
  return name ? PyObject_Hash(name.get()) : -1;
}

absl::StatusOr<PyRef> ReduceDType(PyObject* self) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef lookup,
                            internal::ImportAttribute("ndbridge", "dtype"));
  return Checked(Py_BuildValue("O(s)", lookup.get(), InfoOf(self).name));
}

// For the manual's table and the tests.
absl::StatusOr<PyRef> Row(PyObject* self) {
  const DTypeInfo& info = InfoOf(self);
  return Checked(Py_BuildValue(
      "{sssssiszsisisz}", "storage", Info(info.storage).name, "numpy",
      info.numpy, "dlpack", info.dlpack, "buffer", info.buffer, "tensorflow",
      info.tensorflow, "onnx", info.onnx, "safetensors", info.safetensors));
}

PyGetSetDef dtype_properties[] = {
    {"name", [](PyObject* self, void*) { return GetName(self); }, nullptr,
     "The name, such as 'bfloat16'."},
    {"bits",
     [](PyObject* self, void*) { return PyLong_FromLong(InfoOf(self).bits); },
     nullptr, "The width of one packed element."},
    {"numpy",
     [](PyObject* self, void*) {
       return Enter(
           [&] { return internal::NewDescriptor(InfoOf(self).dtype); });
     },
     nullptr, "The np.dtype that arrays of this type have."},
    {}};

PyMethodDef dtype_methods[] = {Method<ReduceDType>("__reduce__", nullptr),
                               Method<Row>("_row", nullptr),
                               {}};

PyTypeObject type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "ndbridge.DType",
    .tp_basicsize = sizeof(Object),
    .tp_repr =
        [](PyObject* self) {
          return PyUnicode_FromFormat("ndbridge.dtype('%s')",
                                      InfoOf(self).name);
        },
    .tp_hash = Hash,
    .tp_str = GetName,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_doc = "An element type. Get one from ndbridge.dtype().",
    .tp_richcompare = Compare,
    .tp_methods = dtype_methods,
    .tp_getset = dtype_properties,
};

PyObject* NewObject(DType dtype) {
  Object* object = PyObject_New(Object, &type);
  if (object == nullptr) return nullptr;
  object->dtype = dtype;
  return &object->header;
}

absl::StatusOr<PyRef> Lookup(const Call& call) {
  static constinit Name names[] = {"name_or_numpy_dtype"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("dtype", call, names, {0, 1, 1}));
  NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ParseDType(values[0]));
  return Checked(DTypeObject(dtype));
}

// A program may make an array of each, so a type that the installed ml_dtypes
// or this platform's NumPy lacks is left out.
absl::StatusOr<PyRef> All(PyObject* /*module*/) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef all, Checked(PyList_New(0)));
  for (const DTypeInfo& info : AllDTypes()) {
    absl::Status shown = internal::DescriptorOf(info.dtype).status();
    if (absl::IsInvalidArgument(shown)) continue;
    if (!shown.ok() && !internal::IsOrdinaryError(shown)) return shown;
    NDBRIDGE_RETURN_IF_ERROR(CheckedCode(
        PyList_Append(all.get(), objects[static_cast<size_t>(info.dtype)])));
  }
  return Checked(PyList_AsTuple(all.get()));
}

PyMethodDef dtype_functions[] = {
    Method<Lookup>("dtype", R"(dtype(name_or_numpy_dtype)
--

The DType for a name such as 'qint8', a torch.dtype, or what np.dtype takes.

Raises TypeError if tensors cannot have that type.)"),
    Method<All>("dtypes",
                "dtypes()\n--\n\nEvery DType that NumPy and ml_dtypes can show "
                "here, in a tuple.\n\nRecords, times and fixed strings are not "
                "among them."),
    {}};

}  // namespace

absl::Status AddDTypes(PyObject* module) {
  NDBRIDGE_RETURN_IF_ERROR(CheckedCode(PyModule_AddType(module, &type)));
  for (const DTypeInfo& info : AllDTypes()) {
    PyObject*& object = objects[static_cast<size_t>(info.dtype)];
    if (object == nullptr) object = NewObject(info.dtype);
    if (object == nullptr) return StatusFromPythonError();
  }
  return CheckedCode(PyModule_AddFunctions(module, dtype_functions));
}

PyObject* DTypeObject(DType dtype) {
  if (internal::IsInTable(dtype))
    return Py_NewRef(objects[static_cast<size_t>(dtype)]);
  return NewObject(dtype);
}

absl::StatusOr<DType> ParseDType(PyObject* value) {
  if (Py_IS_TYPE(value, &type)) return InfoOf(value).dtype;
  if (value == Py_None) return internal::TypeError("dtype cannot be None");
  if (PyUnicode_Check(value)) {
    NDBRIDGE_ASSIGN_OR_RETURN(const std::string_view name,
                              internal::Utf8(value));
    absl::StatusOr<DType> dtype = internal::ParseDTypeName(name);
    // NumPy has names of its own, but none for a record looks like ours.
    if (dtype.ok() || name.starts_with('{')) return dtype;
  }
  // np.dtype does not take torch's dtypes, which have the same names as ours.
  static constinit Name torch("torch");
  if (!PyUnicode_Check(value) && !PyType_Check(value) &&
      internal::IsLoadedSubtype(Py_TYPE(value), torch, "dtype")) {
    const std::string name = internal::Str(value);
    return internal::ParseDTypeName(name.substr(name.find('.') + 1));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef descriptor,
                            internal::ToDescriptor(value));
  NDBRIDGE_ASSIGN_OR_RETURN(const internal::NumpyDType found,
                            internal::Classify(descriptor.get()));
  if (found.byte_swapped) {
    return internal::TypeError("tensors are in native byte order, unlike ",
                               internal::Str(descriptor.get()));
  }
  return found.dtype;
}

}  // namespace ndbridge::python_ext
