#include "ndbridge/python/internal/numpy/arrays.h"

#include <utility>

#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/numpy/array_view.h"
#include "ndbridge/python/internal/numpy/described.h"
#include "ndbridge/python/internal/numpy/strings.h"

namespace ndbridge::inline v1::internal {
namespace {

// Whether `require` asks for the kind of fixed strings that `array` has.
bool KeepsFixedLength(PyObject* array, const Require& require) {
  const DType wanted = require.dtype.value_or(DType::kBool);
  return Info(wanted).kind == DTypeKind::kCharacters &&
         PyArray_TYPE(AsArray(array)) ==
             (DescriptionOf(wanted).character == Character::kChar32
                  ? NPY_UNICODE
                  : NPY_STRING);
}

// A copy swaps all fields or none, so NumPy converts records that have both.
absl::StatusOr<Source> OpenInNativeOrder(PyObject* array, DType dtype,
                                         const Require& require) {
  NDBRIDGE_RETURN_IF_ERROR(CheckCopyAllowed(
      CopyReason::kByteOrder, ViewOfArray(array, dtype), require));
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef native, NewDescriptor(dtype));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef copy, Checked(PyArray_Zeros(PyArray_NDIM(AsArray(array)),
                                              PyArray_DIMS(AsArray(array)),
                                              AsDescr(native.release()), 0)));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckedCode(PyArray_CopyInto(AsArray(copy.get()), AsArray(array))));
  NDBRIDGE_ASSIGN_OR_RETURN(Source source, OpenArray(copy.get(), require));
  source.facts = {.copied = CopyReason::kByteOrder, .private_copy = true};
  return source;
}

}  // namespace

absl::StatusOr<PyRef> AnyToArray(PyObject* object, int flags,
                                 std::optional<DType> dtype) {
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef descriptor, dtype.has_value() ? NewDescriptor(*dtype) : PyRef());
  return Checked(PyArray_FromAny(object, AsDescr(descriptor.release()), 0, 0,
                                 flags, nullptr));
}

absl::Status RefuseMaskOrUnit(PyObject* object) {
  if (IsExactArray(object)) return absl::OkStatus();
  static constinit struct {
    Name module;
    const char* name;
    const char* loss;
  } classes[] = {
      {"numpy.ma", "MaskedArray",
       "mask; pass its .filled() values, or its .data and .mask apart"},
      {"astropy.utils.masked", "Masked",
       "mask; pass its .filled() values, or its .unmasked and .mask apart"},
      {"astropy.units", "Quantity", "unit; pass its .to_value(unit)"},
      {"pint.facets.plain", "PlainQuantity", "unit; pass its .m_as(unit)"}};
  for (auto& [module, name, loss] : classes) {
    if (IsLoadedSubtype(Py_TYPE(object), module, name))
      return TypeError("a ", TypeName(object), " would lose its ", loss);
  }
  return absl::OkStatus();
}

absl::StatusOr<Source> OpenArray(PyObject* array, const Require& require) {
  NDBRIDGE_RETURN_IF_ERROR(RefuseMaskOrUnit(array));
  const PyRef descriptor =
      PyRef::NewRef(AsObject(PyArray_DESCR(AsArray(array))));
  NDBRIDGE_ASSIGN_OR_RETURN(const NumpyDType type,
                            KeepsFixedLength(array, require)
                                ? ClassifyDescribed(descriptor.get())
                                : Classify(descriptor.get()));
  if (type.dtype == DType::kString) {
    NDBRIDGE_ASSIGN_OR_RETURN(Tensor strings, StringsFromNumpy(array, require));
    return Source{LocalTensor(std::move(strings)),
                  {.copied = CopyReason::kStrings, .private_copy = true}};
  }
  if (AsObject(PyArray_DESCR(AsArray(array))) != descriptor.get()) {
    return RuntimeError("the array's dtype changed while it was being read");
  }
  // NumPy takes a buffer's or an array interface's layout on trust.
  const TensorView view = ViewOfArray(array, type.dtype);
  NDBRIDGE_RETURN_IF_ERROR(CheckMemory(view));
  if (type.partly_native) return OpenInNativeOrder(array, type.dtype, require);
  Tensor tensor = WrapArray(array, view);
  if (!tensor) return NoMemory();
  return Source{
      LocalTensor(std::move(tensor)),
      {.byte_swapped = type.byte_swapped,
       .must_copy = type.dtype == DType::kResource ? CopyReason::kStrings
                                                   : CopyReason::kNone}};
}

}  // namespace ndbridge::inline v1::internal
