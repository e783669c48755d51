#include "ndbridge/python/internal/calls/tensor_call.h"

#include <cstddef>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/convert/internal/promotion.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/python/exchange.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/internal/calls/call.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/times.h"
#include "ndbridge/python/internal/numpy/array_view.h"

namespace ndbridge::inline v1::internal {
namespace {

// Python's own numbers and times, and lists of them, have no dtype to be wrong.
bool LacksDType(PyObject* object) {
  return PyFloat_CheckExact(object) || PyLong_Check(object) ||
         PyComplex_CheckExact(object) || PyList_Check(object) ||
         PyTuple_Check(object) ||
         (IsTimeScalar(object) && !PyArray_IsAnyScalar(object));
}

// NumPy shows a quantized type as its integers. Records may list their fields
// in any order, and a time without a unit stands for any.
bool PassesFor(DType given, DType wanted) {
  if (IsInTable(wanted)) return Info(wanted).storage == given;
  return StoredAlike(given, wanted) || LeavesUnitOpen(given, wanted);
}

absl::StatusOr<Tensor> ReadDeclared(PyObject* object, const Require& declared) {
  if (object == Py_None) return TypeError("it is None, not an array");
  const DType wanted = declared.dtype.value_or(DType::kBool);
  NDBRIDGE_RETURN_IF_ERROR(CheckShape(wanted, {}));
  DType found{};
  if ((IsExactArray(object) && IsPlainArray(object, found) &&
       found == declared.dtype) ||
      LacksDType(object) ||
      // Without the dtype, NumPy's fixed strings would lose their length.
      Info(wanted).kind == DTypeKind::kCharacters ||
      (!declared.dtype.has_value() && declared.dtypes.empty())) {
    return FromPython(object, declared);
  }
  Require as_it_is = declared;
  as_it_is.dtype.reset();
  as_it_is.dtypes = {};
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, FromPython(object, as_it_is));
  const DType dtype = tensor.view().dtype;
  // The requirement decides about a scale.
  if (tensor.view().scaled && declared.dtype.value_or(dtype) == dtype) {
    NDBRIDGE_RETURN_IF_ERROR(
        MakePlan(tensor.view(), tensor.quantization(), declared).status());
  }
  if (!declared.dtype.has_value()) {
    if (declared.dtypes.contains(dtype)) return tensor;
  } else if (dtype == *declared.dtype) {
    return tensor;
  } else if (PassesFor(dtype, wanted)) {
    return ConformSource(tensor, {.dtype = wanted}, {}, WithoutGil);
  }
  return TypeError("it is ", Info(dtype).name, ", but ",
                   declared.dtype.has_value()
                       ? std::string(Info(*declared.dtype).name)
                       : DescribeDTypes(declared.dtypes),
                   " was declared");
}

// Whether `object` holds results, and is not a list of numbers that makes one.
bool IsSequenceOfResults(PyObject* object) {
  if (!PyList_Check(object)) return PyTuple_Check(object);
  const absl::StatusOr<PyRef> first = Checked(PySequence_GetItem(object, 0));
  return first.ok() && !LacksDType(first->get()) &&
         !PyArray_IsAnyScalar(first->get());
}

absl::Status ReadResults(PyObject* returned, absl::Span<const Require> declared,
                         Tensor* results) {
  if (declared.empty()) return absl::OkStatus();
  PyRef items;
  if (declared.size() > 1 || IsSequenceOfResults(returned)) {
    if (!PyTuple_Check(returned) && !PyList_Check(returned)) {
      return TypeError("the callback returned one ", TypeName(returned),
                       ", but ", declared.size(), " results were declared");
    }
    NDBRIDGE_ASSIGN_OR_RETURN(items, Checked(PySequence_Tuple(returned)));
    if (const size_t count = PyTuple_GET_SIZE(items.get());
        count != declared.size()) {
      return ValueError("the callback returned ", count, " results, but ",
                        declared.size(), " were declared");
    }
  }
  for (size_t i = 0; i < declared.size(); ++i) {
    absl::StatusOr<Tensor> tensor = ReadDeclared(
        items ? PyTuple_GET_ITEM(items.get(), i) : returned, declared[i]);
    if (!tensor.ok()) {
      const std::string which = absl::StrCat("the callback's result ", i);
      AddNote(tensor.status(), "in " + which);
      return WithContext(tensor.status(), which);
    }
    results[i] = *std::move(tensor);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CallWithTensors(PyObject* callable, size_t argument_count,
                             absl::FunctionRef<Tensor(size_t)> argument,
                             absl::Span<const Require> declared,
                             const CallOptions& options, Tensor* results) {
  if (callable == nullptr) return ValueError("the callback is null");
  const auto steps = [&]() -> absl::Status {
    absl::InlinedVector<PyRef, 8> owned;
    absl::InlinedVector<PyObject*, 8> borrowed;
    for (size_t i = 0; i < argument_count; ++i) {
      absl::StatusOr<PyRef> object = ToArrayOrTensor(argument(i));
      if (!object.ok()) {
        return WithContext(object.status(),
                           absl::StrCat("the callback's argument ", i));
      }
      borrowed.push_back(owned.emplace_back(*std::move(object)).get());
    }
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef returned,
        Checked(PyObject_Vectorcall(callable, borrowed.data(), borrowed.size(),
                                    nullptr)));
    return ReadResults(returned.get(), declared, results);
  };
  return CallPython(options, steps, Frames::kKeep);
}

}  // namespace ndbridge::inline v1::internal
