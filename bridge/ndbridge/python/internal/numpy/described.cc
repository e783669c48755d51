#include "ndbridge/python/internal/numpy/described.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/numpy/array_view.h"

namespace ndbridge::inline v1::internal {

namespace {

PyObject* DictOfFields(PyObject* descriptor) {
  return PyDataType_FIELDS(AsDescr(descriptor));
}

// Reading a record's descriptor takes microseconds, so the answer is kept. The
// key is its dict of fields, which NumPy replaces when fields are renamed.
struct KnownRecord {
  bool Describes(PyObject* descriptor) const {
    if (fields != DictOfFields(descriptor) || fields == nullptr ||
        Info(type.dtype).itemsize() != PyDataType_ELSIZE(AsDescr(descriptor))) {
      return false;
    }
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(nested); i += 2) {
      if (DictOfFields(PyList_GET_ITEM(nested, i)) !=
          PyList_GET_ITEM(nested, i + 1))
        return false;
    }
    return true;
  }

  PyObject* fields;
  PyObject* nested;  // A list of each record inside, and then its dict.
  NumpyDType type;
};

#ifdef Py_GIL_DISABLED
KnownRecord* SlotFor(PyObject* /*descriptor*/) { return nullptr; }
#else
KnownRecord* SlotFor(PyObject* descriptor) {
  static constinit KnownRecord known[256] = {};
  return &known[reinterpret_cast<uintptr_t>(DictOfFields(descriptor)) *
                    0x9E3779B97F4A7C15 >>
                56];
}
#endif

absl::StatusOr<DType> ClassifyTime(PyArray_Descr* descriptor) {
  const PyArray_DatetimeMetaData& step =
      reinterpret_cast<PyArray_DatetimeDTypeMetaData*>(
          PyDataType_C_METADATA(descriptor))
          ->meta;
  // NumPy leaves a number unused after weeks.
  static_assert(NPY_FR_W == static_cast<int>(TimeUnit::kWeek) &&
                NPY_FR_D - 1 == static_cast<int>(TimeUnit::kDay) &&
                NPY_FR_GENERIC - 1 == static_cast<int>(TimeUnit::kGeneric));
  return TimeDType(
      descriptor->type_num == NPY_DATETIME ? DTypeKind::kDatetime
                                           : DTypeKind::kTimedelta,
      static_cast<TimeUnit>(step.base > NPY_FR_W ? step.base - 1 : step.base),
      step.num);
}

class RecordReader {
 public:
  explicit RecordReader(PyObject* nested) : nested_(nested) {}

  absl::StatusOr<NumpyDType> Read(PyObject* descriptor) {
    NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ReadRecord(descriptor, 1));
    if (swapped_ && overlaps_)
      return TypeError("fields that overlap must be in native byte order");
    return NumpyDType{dtype, swapped_, swapped_ && native_};
  }

 private:
  absl::StatusOr<DType> ReadRecord(PyObject* descriptor, int depth) {
    if (depth > kMaxRecordDepth) {
      return ValueError("records nest deeper than the limit of ",
                        kMaxRecordDepth);
    }
    // Importing ml_dtypes may let another thread rename the fields.
    const PyRef names = PyRef::NewRef(PyDataType_NAMES(AsDescr(descriptor)));
    const PyRef dict = PyRef::NewRef(DictOfFields(descriptor));
    if (depth > 1 && (PyList_Append(nested_, descriptor) != 0 ||
                      PyList_Append(nested_, dict.get()) != 0))
      return StatusFromPythonError();
    std::vector<RecordField> fields(PyTuple_GET_SIZE(names.get()));
    std::vector<std::vector<int64_t>> shapes(fields.size());
    for (size_t i = 0; i < fields.size(); ++i) {
      PyObject* name = PyTuple_GET_ITEM(names.get(), i);
      NDBRIDGE_ASSIGN_OR_RETURN(fields[i].name, Utf8(name));
      NDBRIDGE_ASSIGN_OR_RETURN(const PyRef entry,
                                Checked(PyObject_GetItem(dict.get(), name)));
      const absl::StatusOr<DType> dtype =
          ReadField(PyTuple_GET_ITEM(entry.get(), 0), depth, shapes[i]);
      if (!dtype.ok()) {
        return WithContext(
            dtype.status(),
            absl::StrCat("field '", std::string(fields[i].name), "'"));
      }
      fields[i].dtype = *dtype;
      fields[i].offset = PyLong_AsLongLong(PyTuple_GET_ITEM(entry.get(), 1));
      fields[i].shape = shapes[i];
    }
    NDBRIDGE_ASSIGN_OR_RETURN(
        const DType record,
        RecordDType(fields, PyDataType_ELSIZE(AsDescr(descriptor))));
    overlaps_ |= DescriptionOf(record).overlaps;
    return record;
  }

  absl::StatusOr<DType> ReadField(PyObject* descriptor, int depth,
                                  std::vector<int64_t>& shape) {
    while (const PyArray_ArrayDescr* items =
               PyDataType_SUBARRAY(AsDescr(descriptor))) {
      for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items->shape); ++i)
        shape.push_back(PyLong_AsLongLong(PyTuple_GET_ITEM(items->shape, i)));
      descriptor = AsObject(items->base);
    }
    const int number = AsDescr(descriptor)->type_num;
    if (number == NPY_VOID && PyDataType_HASFIELDS(AsDescr(descriptor)))
      return ReadRecord(descriptor, depth + 1);
    if (PyDataType_REFCHK(AsDescr(descriptor)))
      return TypeError("it holds Python objects, which a record cannot share");
    NDBRIDGE_ASSIGN_OR_RETURN(const NumpyDType type,
                              PyTypeNum_ISSTRING(number)
                                  ? ClassifyDescribed(descriptor)
                                  : Classify(descriptor));
    if (Info(type.dtype).alignment() > 1)
      (type.byte_swapped ? swapped_ : native_) = true;
    return type.dtype;
  }

  PyObject* nested_;
  // Whether any field is so.
  bool swapped_ = false;
  bool native_ = false;
  bool overlaps_ = false;
};

absl::StatusOr<NumpyDType> ClassifyFields(PyObject* descriptor) {
  KnownRecord* slot = SlotFor(descriptor);
  if (slot != nullptr && slot->Describes(descriptor)) return slot->type;
  PyRef fields = PyRef::NewRef(DictOfFields(descriptor));
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef nested, Checked(PyList_New(0)));
  NDBRIDGE_ASSIGN_OR_RETURN(const NumpyDType type,
                            RecordReader(nested.get()).Read(descriptor));
  if (slot != nullptr) {
    const KnownRecord old =
        std::exchange(*slot, {fields.release(), nested.release(), type});
    Py_XDECREF(old.fields);
    Py_XDECREF(old.nested);
  }
  return type;
}

absl::StatusOr<PyRef> BuildRecordDescriptor(const Description& record) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef names, Checked(PyList_New(0)));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef formats, Checked(PyList_New(0)));
  std::vector<int64_t> places;
  for (const RecordField& field : record.fields) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef name,
        Checked(PyUnicode_FromString(std::string(field.name).c_str())));
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef item, NewDescriptor(field.dtype));
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef shape, TupleOf(field.shape));
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef format, Checked(PyTuple_Pack(2, item.get(), shape.get())));
    if (PyList_Append(names.get(), name.get()) != 0 ||
        PyList_Append(formats.get(), format.get()) != 0)
      return StatusFromPythonError();
    places.push_back(field.offset);
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef offsets, TupleOf(places));
  const bool aligned = record.padded && record.alignment() > 1;
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef description,
      Checked(Py_BuildValue("{sOsOsOsisO}", "names", names.get(), "formats",
                            formats.get(), "offsets", offsets.get(), "itemsize",
                            record.itemsize(), "aligned",
                            aligned ? Py_True : Py_False)));
  return ToDescriptor(description.get());
}

absl::StatusOr<PyRef> BuildDescriptor(const Description& type) {
  if (type.kind == DTypeKind::kRecord) return BuildRecordDescriptor(type);
  const std::string name =
      type.kind == DTypeKind::kCharacters
          ? absl::StrCat(
                std::string(1, "SUV"[static_cast<int>(type.character)]),
                type.count)
          : type.text;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef text,
                            Checked(PyUnicode_FromString(name.c_str())));
  return ToDescriptor(text.get());
}

}  // namespace

absl::StatusOr<NumpyDType> ClassifyDescribed(PyObject* descriptor) {
  PyArray_Descr* given = AsDescr(descriptor);
  const int number = given->type_num;
  if (number == NPY_VOID && PyDataType_HASFIELDS(given))
    return ClassifyFields(descriptor);
  const int64_t size = PyDataType_ELSIZE(given);
  NDBRIDGE_ASSIGN_OR_RETURN(
      const DType dtype,
      PyTypeNum_ISDATETIME(number) ? ClassifyTime(given)
      : number == NPY_UNICODE
          ? CharactersDType(Character::kChar32, size / 4)
          : CharactersDType(
                number == NPY_STRING ? Character::kChar : Character::kByte,
                size));
  return NumpyDType{dtype, !PyArray_ISNBO(given->byteorder)};
}

DType PlainDescribedDType(PyObject* object) {
  PyArrayObject* array = AsArray(object);
  PyArray_Descr* descriptor = PyArray_DESCR(array);
  DType dtype = DType::kBool;
  if (descriptor->type_num == NPY_VOID) {
    const KnownRecord* slot = SlotFor(AsObject(descriptor));
    // One field may be a tag.
    if (slot != nullptr && slot->Describes(AsObject(descriptor)) &&
        !slot->type.byte_swapped &&
        DescriptionOf(slot->type.dtype).fields.size() > 1)
      dtype = slot->type.dtype;
  } else if (PyTypeNum_ISDATETIME(descriptor->type_num) &&
             PyArray_ISNOTSWAPPED(array)) {
    dtype =
        CatchNoMemory([&] { return ClassifyTime(descriptor); }).value_or(dtype);
  }
  // NumPy's flag takes a packed record for aligned at any address.
  return !IsInTable(dtype) && ElementsAreAligned(ViewOfArray(object, dtype)) &&
                 IsValidArray(object, dtype)
             ? dtype
             : DType::kBool;
}

absl::StatusOr<PyObject*> SharedDescriptorOf(DType dtype) {
  const Description& type = DescriptionOf(dtype);
  if (PyObject* known = type.descriptor) return known;
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef descriptor, BuildDescriptor(type));
  return Publish(type.descriptor, std::move(descriptor));
}

absl::StatusOr<PyRef> NewRecordDescriptor(DType dtype) {
  if (DescriptionOf(dtype).depth > 1)
    return BuildRecordDescriptor(DescriptionOf(dtype));
  NDBRIDGE_ASSIGN_OR_RETURN(PyObject * shared, SharedDescriptorOf(dtype));
  return Checked(AsObject(PyArray_DescrNew(AsDescr(shared))));
}

}  // namespace ndbridge::inline v1::internal
