#include "python_ext/operators/values.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/operators/internal/arguments.h"
#include "ndbridge/operators/internal/run.h"
#include "ndbridge/python/internal/kernels/operand_dtypes.h"
#include "ndbridge/python/internal/numpy/api.h"
#include "python_ext/arguments.h"
#include "python_ext/dtype_type.h"

namespace ndbridge::python_ext {
namespace {

using internal::KernelParameter;
using internal::Operator;
using internal::ScalarParameter;

PyObject* ScalarObject(const ScalarParameter& scalar, ndb_scalar value) {
  return scalar.dtype == DType::kFloat64 ? PyFloat_FromDouble(value.real)
         : scalar.dtype == DType::kBool
             ? PyBool_FromLong(value.integer != 0 ? 1 : 0)
             : PyLong_FromLongLong(value.integer);
}

// A tuple of `make(0)` to `make(count - 1)`, each a new reference or null.
template <class Make>
PyObject* TupleFrom(size_t count, Make make) {
  PyRef tuple = PyRef::Steal(PyTuple_New(static_cast<Py_ssize_t>(count)));
  for (size_t i = 0; tuple && i < count; ++i) {
    PyObject* item = make(i);
    if (item == nullptr) return nullptr;
    PyTuple_SET_ITEM(tuple.get(), static_cast<Py_ssize_t>(i), item);
  }
  return tuple.release();
}

PyObject* BoolObject(bool value) { return value ? Py_True : Py_False; }

// Whether more axes can be put before those of "...".
bool TakesAnyRank(const KernelParameter& own) {
  return !(own.batched || own.summed) ||
         (!own.seen().shape.has_value() && own.seen().max_rank == kMaxRank);
}

// The position of `text` among `names`.
template <class Enum, size_t kCount>
absl::StatusOr<Enum> ParseName(PyObject* text,
                               const char* const (&names)[kCount]) {
  for (size_t i = 0; i < kCount; ++i) {
    if (IsText(text, names[i])) return static_cast<Enum>(i);
  }
  return internal::ValueError("unknown name ", internal::Str(text));
}

absl::StatusOr<internal::PromotesAs> ParseFramework(PyObject* name) {
  return ParseName<internal::PromotesAs>(
      name, {"numpy", "torch", "jax", "tensorflow"});
}

// The lengths of a traced call. Each that is no int becomes a symbol.
class Lengths {
 public:
  absl::StatusOr<std::vector<int64_t>> Read(PyObject* tuple) {
    std::vector<int64_t> shape;
    for (Py_ssize_t axis = 0; axis < PyTuple_GET_SIZE(tuple); ++axis) {
      PyObject* length = PyTuple_GET_ITEM(tuple, axis);
      if (!PyLong_Check(length) && !PyArray_IsScalar(length, Integer)) {
        shape.push_back(kFirstSymbol - std::ssize(symbols_));
        symbols_.push_back(PyRef::NewRef(length));
        continue;
      }
      NDBRIDGE_ASSIGN_OR_RETURN(shape.emplace_back(), ParseInteger(length));
      if (shape.back() < 0)
        return internal::ValueError("a length cannot be ", shape.back());
    }
    return shape;
  }

  PyObject* Write(absl::Span<const int64_t> shape) const {
    return TupleFrom(shape.size(), [&](size_t axis) {
      return shape[axis] >= 0
                 ? PyLong_FromLongLong(shape[axis])
                 : Py_NewRef(symbols_[kFirstSymbol - shape[axis]].get());
    });
  }

 private:
  static constexpr int64_t kFirstSymbol = internal::CallShapes::kAbsent - 1;

  std::vector<PyRef> symbols_;
};

absl::Status ReadTracedInput(PyObject* given, Lengths& lengths,
                             std::vector<int64_t>& shape,
                             internal::TracedInput& input) {
  PyObject* axes = nullptr;
  PyObject* dtype = nullptr;
  PyObject* held = nullptr;
  if (PyArg_Parse(given, "(OOU)", &axes, &dtype, &held) == 0)
    return StatusFromPythonError();
  input.has_rank = axes != Py_None;
  if (input.has_rank) {
    if (!PyTuple_Check(axes))
      return internal::TypeError("a shape must be a tuple or None");
    NDBRIDGE_ASSIGN_OR_RETURN(shape, lengths.Read(axes));
  }
  input.shape = shape;
  using internal::HeldIn;
  internal::Values& values = input.values;
  NDBRIDGE_ASSIGN_OR_RETURN(values.dtype, ParseDType(dtype));
  NDBRIDGE_ASSIGN_OR_RETURN(
      values.held, ParseName<HeldIn>(held, {"array", "rank zero", "weak",
                                            "numpy scalar", "list", "number"}));
  if (values.held == HeldIn::kArray && input.has_rank && shape.empty())
    values.held = HeldIn::kRankZeroArray;
  values.guessed = values.held >= HeldIn::kList;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ndb_scalar> ParseScalar(const ScalarParameter& scalar,
                                       PyObject* value) {
  if (PyFloat_CheckExact(value) && scalar.dtype == DType::kFloat64)
    return ndb_scalar{.real = PyFloat_AS_DOUBLE(value)};
  const bool is_bool = PyBool_Check(value) || PyArray_IsScalar(value, Bool);
  const bool is_float =
      PyFloat_Check(value) || PyArray_IsScalar(value, Floating);
  // A framework's array could have a gradient, which a scalar would lose. What
  // has `__index__` but no shape is an integer, such as a symbolic length.
  static constinit Name shape_name("shape");
  bool is_integer =
      PyLong_Check(value) ||
      (PyArray_IsScalar(value, Integer) && !PyArray_IsScalar(value, Timedelta));
  if (!is_integer && PyIndex_Check(value) != 0) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef shape,
                              internal::OptionalAttribute(value, shape_name));
    is_integer = !shape;
  }
  ndb_scalar result = {};
  if (scalar.dtype == DType::kBool && is_bool) {
    result.integer = PyObject_IsTrue(value);
  } else if (scalar.dtype == DType::kFloat64 && (is_float || is_integer)) {
    result.real = PyFloat_AsDouble(value);
  } else if (internal::IsInteger(scalar.dtype) && is_integer) {
    result.integer = PyLong_AsLongLong(value);
  } else {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef shape,
                              internal::OptionalAttribute(value, shape_name));
    return internal::TypeError("argument '", scalar.name, "' must be ",
                               scalar.dtype == DType::kBool      ? "a bool"
                               : scalar.dtype == DType::kFloat64 ? "a float"
                                                                 : "an int",
                               ", not a ", internal::TypeName(value),
                               shape && !PyArray_IsScalar(value, Generic)
                                   ? "; scalars are static, so one cannot be "
                                     "an array or a traced value"
                                   : "");
  }
  if (PyErr_Occurred() != nullptr)
    return internal::InArgument(scalar.name, StatusFromPythonError());
  NDBRIDGE_RETURN_IF_ERROR(internal::CheckScalar(scalar, result));
  return result;
}

absl::Status ParseScalars(const Operator& op, PyObject* dict,
                          ndb_scalar* values) {
  for (const ScalarParameter& scalar : op.signature.scalars) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef value,
        Checked(PyMapping_GetItemString(dict, scalar.name.c_str())));
    NDBRIDGE_ASSIGN_OR_RETURN(*values++, ParseScalar(scalar, value.get()));
  }
  return absl::OkStatus();
}

absl::StatusOr<PyRef> ScalarsAsDict(const Operator& op, absl::Span<Name> names,
                                    const ndb_scalar* values) {
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef dict, Checked(PyDict_New()));
  for (const ScalarParameter& scalar : op.signature.scalars) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef value,
                              Checked(ScalarObject(scalar, *values++)));
    PyObject* name = names[scalar.position].get();
    if (name == nullptr || PyDict_SetItem(dict.get(), name, value.get()) < 0)
      return StatusFromPythonError();
  }
  return dict;
}

absl::StatusOr<PyRef> CheckConstant(const Call& call) {
  static constinit Name names[] = {"value", "dtype", "framework"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("_check_constant", call, names, {3, 3, 3}));
  NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ParseDType(values[1]));
  NDBRIDGE_ASSIGN_OR_RETURN(const auto framework, ParseFramework(values[2]));
  NDBRIDGE_RETURN_IF_ERROR(
      internal::CheckConstant(values[0], dtype, framework));
  return PyRef::NewRef(Py_None);
}

absl::StatusOr<PyRef> Describe(const Operator& op) {
  const auto& arrays = op.signature.parameters;
  const auto& scalars = op.signature.scalars;
  const auto array = [&](size_t i) {
    const KernelParameter& own = arrays[i];
    const auto dimension = [&](size_t axis) {
      const auto [name, length] = own.dimensions[axis];
      return name < 0 ? PyLong_FromLongLong(length)
                      : PyUnicode_FromString(op.signature.names[name].c_str());
    };
    return Py_BuildValue(
        "(sNnOOON)", own.name.c_str(),
        own.any_shape ? Py_NewRef(Py_None)
                      : TupleFrom(own.dimensions.size(), dimension),
        static_cast<Py_ssize_t>(own.required), BoolObject(own.batched),
        BoolObject(own.summed), BoolObject(internal::IsDifferentiable(own)),
        own.gradient ? PyLong_FromSize_t(own.like) : Py_NewRef(Py_None));
  };
  const auto scalar = [&](size_t i) {
    const ScalarParameter& own = scalars[i];
    const PyTypeObject* type = own.dtype == DType::kFloat64 ? &PyFloat_Type
                               : own.dtype == DType::kBool  ? &PyBool_Type
                                                            : &PyLong_Type;
    return Py_BuildValue(
        "(sOnN)", own.name.c_str(), type, static_cast<Py_ssize_t>(own.position),
        own.fallback.has_value() ? ScalarObject(own, *own.fallback)
                                 : Py_NewRef(Py_None));
  };
  const size_t inputs = op.signature.inputs;
  return Checked(Py_BuildValue(
      "{sssssssssssNsNsNsNsOsOsO}", "module", op.module.c_str(), "name",
      op.name.c_str(), "doc", op.doc.c_str(), "signature", op.text.c_str(),
      "key", op.key.c_str(), "inputs", TupleFrom(inputs, array), "outputs",
      TupleFrom(arrays.size() - inputs,
                [&](size_t i) { return array(inputs + i); }),
      "scalars", TupleFrom(scalars.size(), scalar), "vjp",
      op.vjp != nullptr ? PyLong_FromLongLong(op.vjp->id) : Py_NewRef(Py_None),
      "separable", BoolObject(op.separable), "any_rank",
      BoolObject(std::ranges::all_of(arrays, TakesAnyRank)), "cuda",
      BoolObject(op.on_cuda != nullptr)));
}

absl::StatusOr<PyRef> Plan(const Operator& op, PyObject* framework,
                           PyObject* inputs, PyObject* scalars) {
  const auto& all = op.signature.parameters;
  const size_t count = op.signature.inputs;
  if (!PyTuple_Check(inputs) ||
      std::cmp_not_equal(PyTuple_GET_SIZE(inputs), count))
    return internal::TypeError("the inputs must be a tuple of ", count);
  ndb_scalar values[internal::kMaxScalars];
  NDBRIDGE_RETURN_IF_ERROR(ParseScalars(op, scalars, values));
  NDBRIDGE_ASSIGN_OR_RETURN(const auto promotes_as, ParseFramework(framework));
  NDBRIDGE_ASSIGN_OR_RETURN(const internal::Promotion promotion,
                            internal::PromotionOf(promotes_as));
  Lengths lengths;
  std::vector<int64_t> shapes[internal::kMaxOperands];
  internal::TracedInput traced[internal::kMaxOperands];
  for (size_t i = 0; i < count; ++i) {
    const absl::Status status =
        ReadTracedInput(PyTuple_GET_ITEM(inputs, static_cast<Py_ssize_t>(i)),
                        lengths, shapes[i], traced[i]);
    if (!status.ok()) return internal::InArgument(all[i].name, status);
  }
  internal::CallPlan plan;
  NDBRIDGE_RETURN_IF_ERROR(
      internal::PlanCall(op, {traced, count}, values, promotion, plan));
  const auto input = [&](size_t i) {
    return Py_BuildValue("(NON)", DTypeObject(plan.dtypes[i]),
                         BoolObject(internal::CanOverflow(
                             traced[i].values.dtype, plan.dtypes[i])),
                         plan.shapes[i].span() == traced[i].shape
                             ? Py_NewRef(Py_None)
                             : lengths.Write(plan.shapes[i].span()));
  };
  const bool has_shapes = std::ranges::all_of(traced, traced + count,
                                              &internal::TracedInput::has_rank);
  const auto output = [&](size_t i) {
    return Py_BuildValue("(NN)",
                         has_shapes
                             ? lengths.Write(plan.shapes[count + i].span())
                             : Py_NewRef(Py_None),
                         DTypeObject(plan.dtypes[count + i]));
  };
  return Checked(Py_BuildValue("(NN)", TupleFrom(count, input),
                               TupleFrom(all.size() - count, output)));
}

}  // namespace ndbridge::python_ext
