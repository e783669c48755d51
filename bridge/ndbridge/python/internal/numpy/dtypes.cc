#include "ndbridge/python/internal/numpy/dtypes.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "ndbridge/core/described.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/numpy/described.h"

#define NDBRIDGE_DEFINE_NUMPY_API
#include "ndbridge/python/internal/numpy/api.h"

namespace ndbridge::inline v1::internal {

constinit NumpyCache numpy_cache = {};

namespace {

constinit std::atomic<PyObject*> records[kDTypeCount] = {};

void Remember(int type_number, DType dtype) {
  if (static_cast<size_t>(type_number) < NumpyCache::kTypeNumbers) {
    numpy_cache.by_type_number[type_number] = static_cast<uint8_t>(dtype) + 1;
  }
}

// TensorFlow's form: one field, named after the type.
absl::StatusOr<PyObject*> RecordOf(DType dtype) {
  std::atomic<PyObject*>& slot = records[static_cast<size_t>(dtype)];
  if (PyObject* known = slot) return known;
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyObject * field,
      DescriptorOf(dtype == DType::kResource ? DType::kUInt8
                                             : Info(dtype).storage));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef fields,
      Checked(Py_BuildValue("[(sO)]", Info(dtype).name, field)));
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef record, ToDescriptor(fields.get()));
  return Publish(slot, std::move(record));
}

absl::Status Unsupported(PyObject* descriptor, const char* advice = "") {
  return TypeError("no tensor dtype matches NumPy's ", Str(descriptor), " (",
                   AsDescr(descriptor)->typeobj->tp_name, ")", advice);
}

absl::StatusOr<NumpyDType> ClassifyVoid(PyObject* descriptor) {
  if (PyDataType_HASSUBARRAY(AsDescr(descriptor)))
    return Unsupported(descriptor);
  NDBRIDGE_ASSIGN_OR_RETURN(NumpyDType type, ClassifyDescribed(descriptor));
  const absl::Span<const RecordField> fields = FieldsOf(type.dtype);
  if (fields.size() != 1) return type;
  // It may be in TensorFlow's form.
  const RecordField& field = fields[0];
  for (const DTypeInfo& info : AllDTypes()) {
    if (field.name != info.name ||
        (!info.quantized() && info.dtype != DType::kResource))
      continue;
    if (Info(type.dtype).itemsize() != info.itemsize() ||
        !field.shape.empty() ||
        field.dtype != (info.quantized() ? info.storage : DType::kUInt8)) {
      return Unsupported(descriptor,
                         ": the field's type does not fit its name");
    }
    return NumpyDType{info.dtype, type.byte_swapped};
  }
  return type;
}

// ml_dtypes' numbers depend on the order of imports, and their letters
// collide, so a registered type is known by its scalar class.
absl::StatusOr<DType> ClassifyRegistered(PyObject* descriptor) {
  const PyArray_Descr* given = AsDescr(descriptor);
  for (const DTypeInfo& info : AllDTypes()) {
    // Older releases leave the module out of the class's name.
    if (!std::string_view(info.numpy).ends_with(given->typeobj->tp_name))
      continue;
    NDBRIDGE_ASSIGN_OR_RETURN(PyObject * known, DescriptorOf(info.dtype));
    if (AsDescr(known)->typeobj == given->typeobj) return info.dtype;
  }
  return Unsupported(descriptor);
}

}  // namespace

absl::StatusOr<PyRef> ToDescriptor(PyObject* description) {
  PyArray_Descr* descriptor = nullptr;
  PyArray_DescrConverter(description, &descriptor);
  return Checked(AsObject(descriptor));
}

absl::Status ImportNumpy() {
  if (numpy_cache.array_type != nullptr) return absl::OkStatus();
  // Unlike import_array, this keeps the original exception and prints nothing.
  NDBRIDGE_RETURN_IF_ERROR(CheckedCode(_import_array()));
  for (const DTypeInfo& info : AllDTypes()) {
    if (std::string_view(info.numpy).starts_with("numpy.") &&
        info.kind != DTypeKind::kOpaque && !IsForeignFloat(info.dtype)) {
      NDBRIDGE_RETURN_IF_ERROR(DescriptorOf(info.dtype).status());
    }
  }
  // NumPy has a number for each of C's types, and some of those are twins.
  Remember(NPY_INT, DType::kInt32);
  Remember(NPY_UINT, DType::kUInt32);
  Remember(NPY_LONG, NPY_SIZEOF_LONG == 8 ? DType::kInt64 : DType::kInt32);
  Remember(NPY_ULONG, NPY_SIZEOF_LONG == 8 ? DType::kUInt64 : DType::kUInt32);
  Remember(NPY_LONGLONG, DType::kInt64);
  Remember(NPY_ULONGLONG, DType::kUInt64);
  if (NPY_SIZEOF_LONGDOUBLE == 8) {
    Remember(NPY_LONGDOUBLE, DType::kFloat64);
    Remember(NPY_CLONGDOUBLE, DType::kComplex128);
  }
  numpy_cache.array_type = &PyArray_Type;
  return absl::OkStatus();
}

absl::StatusOr<PyObject*> DescriptorOf(DType dtype, bool tagged) {
  if (!IsInTable(dtype)) return SharedDescriptorOf(dtype);
  const DTypeInfo& info = Info(dtype);
  if (dtype == DType::kResource || (tagged && info.quantized())) {
    return RecordOf(dtype);
  }
  auto& slot = numpy_cache.descriptors[static_cast<size_t>(dtype)];
  if (PyObject* known = slot) return known;
  if (IsForeignFloat(dtype)) {
    return TypeError(
        "NumPy cannot show ", info.name,
        ", which is not its long double on this platform; cast it to ",
        info.numpy);
  }
  const std::string path = info.numpy;
  const size_t dot = path.find('.');
  const std::string module_name = path.substr(0, dot);
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef module, Checked(PyImport_ImportModule(module_name.c_str())));
  if (PyObject_HasAttrString(module.get(), path.c_str() + dot + 1) == 0) {
    return TypeError("NumPy cannot show ", info.name, ", which the installed ",
                     module_name, " lacks; upgrade it");
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef scalar,
                            Attribute(module.get(), path.c_str() + dot + 1));
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef descriptor, ToDescriptor(scalar.get()));
  if (info.kind != DTypeKind::kOpaque) {
    Remember(AsDescr(descriptor.get())->type_num, info.storage);
  }
  return Publish(slot, std::move(descriptor));
}

absl::StatusOr<PyRef> NewDescriptor(DType dtype, bool tagged) {
  if (Info(dtype).kind == DTypeKind::kRecord) return NewRecordDescriptor(dtype);
  NDBRIDGE_ASSIGN_OR_RETURN(PyObject * shared, DescriptorOf(dtype, tagged));
  return Checked(PyDataType_HASFIELDS(AsDescr(shared))
                     ? AsObject(PyArray_DescrNew(AsDescr(shared)))
                     : Py_NewRef(shared));
}

absl::StatusOr<NumpyDType> Classify(PyObject* descriptor) {
  const PyArray_Descr* given = AsDescr(descriptor);
  const int number = given->type_num;
  if (number == NPY_OBJECT || number == NPY_STRING || number == NPY_UNICODE ||
      number == NPY_VSTRING) {
    return NumpyDType{DType::kString, false};
  }
  if (number == NPY_VOID) return ClassifyVoid(descriptor);
  if (PyTypeNum_ISDATETIME(number)) return ClassifyDescribed(descriptor);
  const int known = static_cast<size_t>(number) < NumpyCache::kTypeNumbers
                        ? numpy_cache.by_type_number[number].load()
                        : 0;
  auto dtype = static_cast<DType>(known - 1);
  if (known == 0) {
    NDBRIDGE_ASSIGN_OR_RETURN(dtype, ClassifyRegistered(descriptor));
  }
  return NumpyDType{
      dtype, !PyArray_ISNBO(given->byteorder) && Info(dtype).itemsize() > 1};
}

}  // namespace ndbridge::inline v1::internal
