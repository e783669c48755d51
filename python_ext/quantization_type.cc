#include "python_ext/quantization_type.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndbridge/core/access.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/core/views.h"
#include "ndbridge/platform/internal/float_mode.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/to_numpy.h"
#include "python_ext/arguments.h"
#include "python_ext/dtype_type.h"
#include "python_ext/tensor_type.h"

namespace ndbridge::python_ext {
namespace {

PyTypeObject* quantization_type = nullptr;

PyStructSequence_Field quantization_fields[] = {
    {"scale", "A float, or with an axis, a tuple of them."},
    {"zero_point", "An int, or with an axis, a tuple of them."},
    {"axis", "None if one scale serves the whole tensor."},
    {"dtype", "That of the range or the tensor that it came from, or None."},
    {"_from_range", "Whether it is refused for any other dtype."},
    {}};

// Their places. Only the first three are items of the tuple.
enum Field : uint8_t { kScale, kZeroPoint, kAxis, kDType, kFromRange };

PyStructSequence_Desc quantization_description = {
    "ndbridge.Quantization",
    "Quantization(scale, zero_point=0, axis=None)\n--\n\n"
    "What stored integers stand for: (stored - zero_point) * scale.\n\n"
    "With an axis, scale and zero_point may hold a value for each index.",
    quantization_fields, 3};

constexpr int64_t kMaxScales = int64_t{1} << 24;

// Refuses a long sequence before anything reads its items.
absl::Status CheckFewEnough(PyObject* value, const char* name) {
  if (PySequence_Check(value) == 0 && !Py_IS_TYPE(value, &tensor_type))
    return absl::OkStatus();
  const Py_ssize_t length = PyObject_Size(value);
  if (length > kMaxScales) {
    return internal::ValueError(name, " has more values than the limit of ",
                                kMaxScales);
  }
  if (length >= 0) return absl::OkStatus();
  if (PyErr_ExceptionMatches(PyExc_TypeError) == 0)
    return StatusFromPythonError();
  PyErr_Clear();  // An array of rank 0 has no length.
  return absl::OkStatus();
}

// A number, or a sequence of them, on the CPU.
absl::StatusOr<Tensor> ImportNumbers(PyObject* value,
                                     std::optional<DType> dtype,
                                     const char* name) {
  NDBRIDGE_RETURN_IF_ERROR(CheckFewEnough(value, name));
  // A tuple may hold arrays of rank 0.
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef source, Checked(PyTuple_Check(value) ? PySequence_List(value)
                                                       : Py_NewRef(value)));
  absl::StatusOr<Tensor> tensor = FromPython(
      source.get(),
      {.dtype = dtype, .device = Device{}, .order = Order::kC, .max_rank = 1});
  if (!tensor.ok()) return internal::WithContext(tensor.status(), name);
  if (tensor->quantization() != nullptr) {
    return internal::TypeError(name,
                               " has a scale itself, so dequantize it first");
  }
  return tensor;
}

// One number, which is repeated `count` times, or a sequence of them.
template <class T>
absl::StatusOr<std::vector<T>> ParseNumbers(PyObject* value, int64_t count,
                                            const char* name) {
  if (std::is_same_v<T, float> && PyFloat_CheckExact(value)) {
    return std::vector<T>(count, internal::InDefaultFloatMode([&] {
                            return static_cast<T>(PyFloat_AS_DOUBLE(value));
                          }));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor tensor,
                            ImportNumbers(value, kDTypeOf<T>, name));
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values, Flat<const T>(tensor.view()));
  if (tensor.view().rank() == 0) return std::vector<T>(count, values[0]);
  return std::vector<T>(values.begin(), values.end());
}

// An array's values as a tuple, so that a Quantization compares, hashes and
// never changes.
absl::StatusOr<PyRef> PlainNumbers(PyObject* value, const char* name) {
  if (PyFloat_CheckExact(value) || PyLong_CheckExact(value) ||
      PyTuple_CheckExact(value)) {
    return PyRef::NewRef(value);
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor tensor,
                            ImportNumbers(value, std::nullopt, name));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef array, ToNumpy(tensor));
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef numbers,
      Checked(PyObject_CallMethod(array.get(), "tolist", nullptr)));
  if (!PyList_Check(numbers.get())) return numbers;
  return Checked(PyList_AsTuple(numbers.get()));
}

newfunc new_from_sequence = nullptr;

absl::StatusOr<PyRef> Construct(PyTypeObject* type, PyObject* arguments,
                                PyObject* keywords) {
  // A pickle passes the fields, and a dict.
  if (PyTuple_GET_SIZE(arguments) == 2 &&
      PyDict_Check(PyTuple_GET_ITEM(arguments, 1)))
    return Checked(new_from_sequence(type, arguments, keywords));
  static const char* names[] = {"scale", "zero_point", "axis", nullptr};
  const PyRef zero = PyRef::Steal(PyLong_FromLong(0));
  PyObject* fields[] = {nullptr, zero.get(), Py_None};
  if (PyArg_ParseTupleAndKeywords(arguments, keywords, "O|OO:Quantization",
                                  const_cast<char**>(names), &fields[0],
                                  &fields[1], &fields[2]) == 0) {
    return StatusFromPythonError();
  }
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef scale,
                            PlainNumbers(fields[0], "scale"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef zero_point,
      PlainNumbers(fields[1] == Py_None ? zero.get() : fields[1],
                   "zero_point"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef sequence,
      Checked(
          Py_BuildValue("((OOO))", scale.get(), zero_point.get(), fields[2])));
  return Checked(new_from_sequence(type, sequence.get(), nullptr));
}

absl::StatusOr<PyRef> NewQuantization(const Quantization& q, DType dtype) {
  const internal::DefaultFloatMode float_mode;  // A scale may be subnormal.
  const auto count = static_cast<Py_ssize_t>(q.scales.size());
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef scales, Checked(PyTuple_New(count)));
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef zeros, Checked(PyTuple_New(count)));
  for (Py_ssize_t i = 0; i < count; ++i) {
    NDBRIDGE_ASSIGN_OR_RETURN(PyRef scale,
                              Checked(PyFloat_FromDouble(q.scales[i])));
    NDBRIDGE_ASSIGN_OR_RETURN(
        PyRef zero,
        Checked(PyLong_FromLong(q.zero_points.empty() ? 0 : q.zero_points[i])));
    PyTuple_SET_ITEM(scales.get(), i, scale.release());
    PyTuple_SET_ITEM(zeros.get(), i, zero.release());
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef items,
      Checked(q.axis.has_value()
                  ? Py_BuildValue("OOi", scales.get(), zeros.get(), *q.axis)
                  : Py_BuildValue("OOO", PyTuple_GET_ITEM(scales.get(), 0),
                                  PyTuple_GET_ITEM(zeros.get(), 0), Py_None)));
  return Checked(PyObject_CallFunction(
      reinterpret_cast<PyObject*>(quantization_type), "O{sNsO}", items.get(),
      quantization_fields[kDType].name, DTypeObject(dtype),
      quantization_fields[kFromRange].name,
      q.dtype.has_value() ? Py_True : Py_False));
}

}  // namespace

absl::Status AddQuantization(PyObject* module) {
  if (quantization_type == nullptr) {
    quantization_type = PyStructSequence_NewType(&quantization_description);
    if (quantization_type == nullptr) return StatusFromPythonError();
    new_from_sequence = std::exchange(
        quantization_type->tp_new,
        [](PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
          return Enter([&] { return Construct(type, arguments, keywords); });
        });
  }
  return CheckedCode(PyModule_AddType(module, quantization_type));
}

absl::StatusOr<PyRef> QuantizationOf(const Tensor& tensor) {
  if (tensor.quantization() == nullptr) return PyRef::NewRef(Py_None);
  return NewQuantization(*tensor.quantization(), tensor.view().dtype);
}

absl::StatusOr<PyRef> RangeObject(const Quantization& range) {
  return NewQuantization(range, range.dtype.value_or(DType::kQInt8));
}

absl::StatusOr<DType> ParseQuantizedDType(PyObject* dtype, PyObject* scale) {
  if (dtype == Py_None && Py_IS_TYPE(scale, quantization_type))
    dtype = PyStructSequence_GetItem(scale, kDType);
  if (dtype == Py_None) return DType::kQInt8;
  return ParseDType(dtype);
}

absl::StatusOr<Quantization> ParseQuantization(PyObject* scale,
                                               PyObject* zero_point,
                                               PyObject* axis_object,
                                               const TensorView& view) {
  Quantization result;
  if (Py_IS_TYPE(scale, quantization_type)) {
    if (zero_point != Py_None || axis_object != Py_None) {
      return internal::TypeError(
          "a Quantization has its own zero_point and axis");
    }
    if (PyStructSequence_GetItem(scale, kFromRange) == Py_True) {
      NDBRIDGE_ASSIGN_OR_RETURN(result.dtype,
                                ParseQuantizedDType(Py_None, scale));
    }
    zero_point = PyStructSequence_GetItem(scale, kZeroPoint);
    axis_object = PyStructSequence_GetItem(scale, kAxis);
    scale = PyStructSequence_GetItem(scale, kScale);
  }
  int64_t count = 1;
  if (axis_object != Py_None) {
    int axis = 0;
    if (PyArg_Parse(axis_object, "i", &axis) == 0)
      return StatusFromPythonError();
    const int rank = static_cast<int>(view.rank());
    if (axis < 0 && axis >= -rank) axis += rank;
    result.axis = axis;
    if (axis >= 0 && axis < rank) count = view.shape[axis];
    // An empty or broadcast tensor's axis can be of any length.
    if (count > kMaxScales) {
      return internal::ValueError("axis ", axis,
                                  " is longer than the limit of ", kMaxScales,
                                  " scales");
    }
  }
  NDBRIDGE_ASSIGN_OR_RETURN(result.scales,
                            ParseNumbers<float>(scale, count, "scale"));
  result.zero_points.assign(result.scales.size(), 0);
  if (zero_point != Py_None && Info(view.dtype).kind == DTypeKind::kFloat) {
    // ONNX gives these in the dtype of the values.
    NDBRIDGE_ASSIGN_OR_RETURN(const auto zeros,
                              ParseNumbers<float>(zero_point, 1, "zero_point"));
    if (std::ranges::any_of(zeros, [](float zero) { return zero != 0; })) {
      return internal::ValueError("the zero point of ", Info(view.dtype).name,
                                  " must be 0");
    }
  } else if (zero_point != Py_None) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        result.zero_points,
        ParseNumbers<int32_t>(zero_point, result.scales.size(), "zero_point"));
  }
  NDBRIDGE_RETURN_IF_ERROR(
      internal::CheckQuantization(result, view.dtype, view.shape));
  return result;
}

absl::StatusOr<Tensor> ImportWithScale(PyObject* object, const Require& require,
                                       PyObject* scale) {
  if (!Py_IS_TYPE(scale, quantization_type)) {
    return internal::TypeError(
        "quantization must be an ndbridge.Quantization, not ",
        internal::TypeName(scale));
  }
  // A cast to narrow floats would round the values, and not divide them.
  Require stored = require;
  const bool floats =
      Info(require.dtype.value_or(DType::kBool)).kind == DTypeKind::kFloat;
  if (floats) stored.dtype.reset();
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor bare, Import(object, stored));
  if (floats && bare.view().dtype != require.dtype) {
    return internal::TypeError("a scale is attached without a cast; to encode ",
                               Info(bare.view().dtype).name,
                               ", use quantize()");
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      const auto parsed,
      ParseQuantization(scale, Py_None, Py_None, bare.view()));
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor scaled, WithQuantization(bare, parsed));
  internal::TensorAccess::Get(scaled)->copy_reason = bare.copy_reason();
  return scaled;
}

}  // namespace ndbridge::python_ext
