#include "python_ext/operators/operator_type.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "ndbridge/convert/internal/runs.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/operators/internal/pieces.h"
#include "ndbridge/python/internal/kernels/compiled_kernel.h"
#include "ndbridge/python/internal/numpy/array_view.h"
#include "python_ext/arguments.h"
#include "python_ext/operators/frameworks.h"
#include "python_ext/operators/torch_shim.h"
#include "python_ext/operators/values.h"

namespace ndbridge::python_ext {
namespace {

using internal::kMaxOperands;
using internal::kMaxScalars;
using internal::Operator;

// Who gets a call that has an argument of some type. `Route` in
// _operators/routes.py has the same numbers.
enum Route : int64_t { kDirect, kTorch, kJax, kTensorFlow, kOverride };

// What operator.py gives to _adopt_operator_class, kept for ever.
struct Routing {
  PyRef routes;    // A dict from a type to its Route.
  PyRef route_of;  // Finds the Route of a type, and adds it to that dict.
  PyRef handlers;  // A list with a function for each Route.
};
constinit std::atomic<const Routing*> routing = nullptr;

constexpr size_t kMaxNames = kMaxOperands + kMaxScalars;

struct Compiled {
  explicit Compiled(const Operator& own) : op(own), kernel(own.signature) {
    std::vector<const char*> texts;
    auto scalar = op.signature.scalars.begin();
    for (size_t array = 0;
         texts.size() < op.signature.inputs + op.signature.scalars.size();) {
      const bool is_scalar = scalar != op.signature.scalars.end() &&
                             scalar->position == texts.size();
      if (!is_scalar || !scalar->fallback.has_value()) ++arity.required;
      if (!is_scalar) positions[array] = texts.size();
      texts.push_back(is_scalar
                          ? (scalar++)->name.c_str()
                          : op.signature.parameters[array++].name.c_str());
    }
    arity.positional = texts.size();
    texts.push_back("out");
    names = std::vector<Name>(texts.begin(), texts.end());
  }

  const Operator& op;
  internal::CompiledKernel kernel;
  mutable std::vector<Name> names;  // Those of the inputs, and "out".
  Arity arity;
  size_t positions[kMaxOperands];  // Of each input array, among the names.
};

struct OperatorObject {
  PyObject header;
  vectorcallfunc vectorcall;
  const Compiled* compiled;
};

const Compiled& CompiledIn(PyObject* self) {
  return *reinterpret_cast<OperatorObject*>(self)->compiled;
}

// The arguments of one call, which are borrowed.
class Arguments {
 public:
  explicit Arguments(const Compiled& compiled)
      : compiled_(compiled),
        op_(compiled.op),
        count_(op_.signature.parameters.size()) {}

  absl::Status Bind(const Call& call) {
    const size_t count = compiled_.names.size();
    PyObject* const* values = call.arguments;
    auto given = static_cast<size_t>(call.positional);
    PyObject* bound[kMaxNames];
    if (call.keywords != nullptr || given < compiled_.arity.required ||
        given >= count) {
      std::fill_n(bound, count, nullptr);
      NDBRIDGE_RETURN_IF_ERROR(BindArguments(op_.name.c_str(), call,
                                             absl::MakeSpan(compiled_.names),
                                             compiled_.arity, bound));
      values = bound;
      given = count;
    }
    const auto value_at = [&](size_t i) {
      return i < given ? values[i] : Py_None;
    };
    for (size_t i = 0; i < op_.signature.inputs; ++i) {
      operands_[i].argument = value_at(compiled_.positions[i]);
      if (operands_[i].argument == Py_None) {
        return internal::TypeError("argument '",
                                   op_.signature.parameters[i].name,
                                   "' must be an array, not None");
      }
    }
    ndb_scalar* next = scalars_;
    for (const internal::ScalarParameter& scalar : op_.signature.scalars) {
      PyObject* value = value_at(scalar.position);
      if (value == Py_None && scalar.fallback.has_value()) {
        *next++ = *scalar.fallback;
      } else {
        NDBRIDGE_ASSIGN_OR_RETURN(*next++, ParseScalar(scalar, value));
      }
    }
    return TakeOutputs(value_at(count - 1));
  }

  // The reverse of AsObjects.
  absl::Status Take(PyObject* inputs, PyObject* scalars, PyObject* out) {
    const size_t count = op_.signature.inputs;
    if (!PyTuple_Check(inputs) ||
        std::cmp_not_equal(PyTuple_GET_SIZE(inputs), count))
      return internal::TypeError("the inputs must be a tuple of ", count);
    for (size_t i = 0; i < count; ++i) {
      operands_[i].argument =
          PyTuple_GET_ITEM(inputs, static_cast<Py_ssize_t>(i));
    }
    NDBRIDGE_RETURN_IF_ERROR(ParseScalars(op_, scalars, scalars_));
    return TakeOutputs(out);
  }

  // Calls `use(inputs, scalars, out)` with a tuple, a dict, and None or a tuple
  // that has an item for each output.
  template <class Use>
  absl::StatusOr<PyRef> AsObjects(Use use) const {
    const size_t first = op_.signature.inputs;
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef inputs, TupleOfArguments(0, first));
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef scalars,
        ScalarsAsDict(op_, absl::MakeSpan(compiled_.names), scalars_));
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef out,
        has_out_ ? TupleOfArguments(first, count_) : PyRef::NewRef(Py_None));
    return Checked(use(inputs.get(), scalars.get(), out.get()));
  }

  absl::Span<const ndb_operand> operands() const { return {operands_, count_}; }

  // Runs the operator now, as a kernel would run.
  absl::StatusOr<PyRef> Run(const internal::RunOptions& options) {
    NDBRIDGE_RETURN_IF_ERROR(compiled_.kernel.Begin(operands_, scalars_));
    return Finish(options);
  }

  // The same for a call of `self` in torch. Null if torch has to make it.
  NDBRIDGE_NOINLINE absl::StatusOr<PyRef> RunInTorch(PyObject* self) {
    NDBRIDGE_ASSIGN_OR_RETURN(const SeenInTorch seen,
                              WhoSeesInTorch(operands()));
    if (seen == SeenInTorch::kByAll) return PyRef();
    const auto inputs = operands().first(op_.signature.inputs);
    absl::StatusOr<PyRef> result =
        has_out_ ? PyRef() : torch_shim::RunIfSmall(op_, inputs, scalars_);
    if (!result.ok()) return result;
    if (seen == SeenInTorch::kByAutograd && *result) {
      NDBRIDGE_ASSIGN_OR_RETURN(
          const PyRef scalars,
          ScalarsAsDict(op_, absl::MakeSpan(compiled_.names), scalars_));
      return RecordInTorch(result->get(), self, scalars.get(), inputs);
    }
    if (seen == SeenInTorch::kByAutograd || *result) return result;
    NDBRIDGE_ASSIGN_OR_RETURN(const bool on_cpu, AreOnTorchsCpu(operands()));
    if (!on_cpu) return PyRef();
    // torch may still compute with what a kernel refuses, such as a lazily
    // conjugated tensor.
    absl::Status begun = compiled_.kernel.Begin(operands_, scalars_);
    if (begun.ok()) return Finish(OptionsInTorch());
    if (internal::IsOrdinaryError(begun)) return PyRef();
    return begun;
  }

 private:
  absl::StatusOr<PyRef> Finish(const internal::RunOptions& options) {
    const internal::CompiledKernel& kernel = compiled_.kernel;
    const TensorView* views[kMaxOperands];
    for (size_t i = 0; i < count_; ++i) {
      views[i] =
          &reinterpret_cast<internal::TensorRep*>(operands_[i].tensor)->view;
    }
    const absl::Status ran = internal::CatchNoMemory(
        [&] { return RunMatched(op_, views, scalars_, options); });
    PyObject* result = nullptr;
    const absl::Status ended =
        kernel.End(operands_, Tensor(), ran.ok() ? &result : nullptr);
    NDBRIDGE_RETURN_IF_ERROR(ran);
    NDBRIDGE_RETURN_IF_ERROR(ended);
    return PyRef::Steal(result);
  }

  absl::Status TakeOutputs(PyObject* out) {
    const size_t first = op_.signature.inputs;
    const bool is_tuple = PyTuple_Check(out);
    if (is_tuple ? std::cmp_not_equal(PyTuple_GET_SIZE(out), count_ - first)
                 : out != Py_None && count_ - first != 1) {
      return internal::TypeError(
          "`out` must be a tuple with an array or None for each of the ",
          count_ - first, " outputs");
    }
    for (size_t i = first; i < count_; ++i) {
      PyObject* one =
          is_tuple ? PyTuple_GET_ITEM(out, static_cast<Py_ssize_t>(i - first))
                   : out;
      operands_[i].argument = one == Py_None ? nullptr : one;
      has_out_ = has_out_ || one != Py_None;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<PyRef> TupleOfArguments(size_t begin, size_t end) const {
    NDBRIDGE_ASSIGN_OR_RETURN(
        PyRef tuple,
        Checked(PyTuple_New(static_cast<Py_ssize_t>(end - begin))));
    for (size_t i = begin; i < end; ++i) {
      PyObject* argument = operands_[i].argument;
      PyTuple_SET_ITEM(tuple.get(), static_cast<Py_ssize_t>(i - begin),
                       Py_NewRef(argument != nullptr ? argument : Py_None));
    }
    return tuple;
  }

  const Compiled& compiled_;
  const Operator& op_;
  size_t count_;
  bool has_out_ = false;
  ndb_operand operands_[kMaxOperands];
  ndb_scalar scalars_[kMaxScalars];
};

absl::StatusOr<int64_t> RouteOfType(PyTypeObject* type) {
  const Routing& known = *routing.load();
  auto* key = reinterpret_cast<PyObject*>(type);
  // The values are small integers, which are never freed.
  if (PyObject* route = PyDict_GetItemWithError(known.routes.get(), key))
    return ParseInteger(route);
  if (PyErr_Occurred() != nullptr) return StatusFromPythonError();
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef route, Checked(PyObject_CallOneArg(
                                                   known.route_of.get(), key)));
  return ParseInteger(route.get());
}

// An override comes first, as in NumPy, and then the first framework.
NDBRIDGE_INLINE absl::StatusOr<int64_t> RouteOf(
    absl::Span<const ndb_operand> operands) {
  int64_t chosen = kDirect;
  const PyTypeObject* last = nullptr;
  for (const ndb_operand& operand : operands) {
    PyObject* argument = operand.argument;
    if (argument == nullptr || internal::IsExactArray(argument) ||
        Py_TYPE(argument) == last)
      continue;
    last = Py_TYPE(argument);
    NDBRIDGE_ASSIGN_OR_RETURN(const int64_t route,
                              RouteOfType(Py_TYPE(argument)));
    if (chosen == kDirect || route == kOverride) chosen = route;
  }
  return chosen;
}

constexpr internal::RunOptions kUnderGil = {.waiter = WithoutGil};

NDBRIDGE_INLINE absl::StatusOr<PyRef> CallOperator(const Call& call) {
  Arguments arguments(CompiledIn(call.self));
  NDBRIDGE_RETURN_IF_ERROR(arguments.Bind(call));
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t route, RouteOf(arguments.operands()));
  if (route == kDirect) return arguments.Run(kUnderGil);
  if (route == kTorch) {
    absl::StatusOr<PyRef> result = arguments.RunInTorch(call.self);
    if (!result.ok() || *result) return result;
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef handler,
      Checked(PySequence_GetItem(routing.load()->handlers.get(),
                                 static_cast<Py_ssize_t>(route))));
  return arguments.AsObjects(
      [&](PyObject* inputs, PyObject* scalars, PyObject* out) {
        PyObject* const all[] = {call.self, inputs, scalars, out};
        return PyObject_Vectorcall(handler.get(), all, 4, nullptr);
      });
}

PyObject* Vectorcall(PyObject* self, PyObject* const* arguments, size_t count,
                     PyObject* keywords) {
  // Enter, but inline.
  return ReturnOrRaise(internal::CatchNoMemory([&]() NDBRIDGE_INLINE_LAMBDA {
    return CallOperator({self, arguments, PyVectorcall_NARGS(count), keywords});
  }));
}

absl::StatusOr<PyRef> BindMethod(const Call& call) {
  Arguments arguments(CompiledIn(call.self));
  NDBRIDGE_RETURN_IF_ERROR(arguments.Bind(call));
  return arguments.AsObjects(
      [](PyObject* inputs, PyObject* scalars, PyObject* out) {
        return PyTuple_Pack(3, inputs, scalars, out);
      });
}

absl::StatusOr<PyRef> RunMethod(const Call& call) {
  static constinit Name names[] = {"inputs", "scalars", "out"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("_run", call, names, {3, 2, 3}));
  Arguments arguments(CompiledIn(call.self));
  NDBRIDGE_RETURN_IF_ERROR(arguments.Take(values[0], values[1], values[2]));
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t route, RouteOf(arguments.operands()));
  return arguments.Run(route == kTorch ? OptionsInTorch() : kUnderGil);
}

absl::StatusOr<PyRef> PlanMethod(const Call& call) {
  static constinit Name names[] = {"framework", "inputs", "scalars"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("_plan", call, names, {3, 3, 3}));
  return Plan(CompiledIn(call.self).op, values[0], values[1], values[2]);
}

absl::StatusOr<PyRef> DescribeMethod(PyObject* self) {
  return Describe(CompiledIn(self).op);
}

absl::StatusOr<PyRef> NewOperator(PyTypeObject* type, PyObject* arguments) {
  PyObject* id = PyTuple_GET_SIZE(arguments) > 0
                     ? PyTuple_GET_ITEM(arguments, 0)
                     : Py_None;
  const Operator* op = PyLong_Check(id)
                           ? internal::FindOperator(PyLong_AsLongLong(id))
                           : nullptr;
  if (op == nullptr || routing == nullptr) {
    PyErr_Clear();
    return internal::TypeError(
        "an Operator is defined in C or C++; see ndbridge.load_inline");
  }
  auto compiled = std::make_unique<Compiled>(*op);
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef self, Checked(type->tp_alloc(type, 0)));
  auto* object = reinterpret_cast<OperatorObject*>(self.get());
  object->vectorcall = Vectorcall;
  object->compiled = compiled.release();
  return self;
}

PyMethodDef operator_methods[] = {Method<BindMethod>("_bind", nullptr),
                                  Method<RunMethod>("_run", nullptr),
                                  Method<PlanMethod>("_plan", nullptr),
                                  Method<DescribeMethod>("_describe", nullptr),
                                  {}};

PyTypeObject operator_type = {
    .ob_base = {PyObject_HEAD_INIT(nullptr) 0},
    .tp_name = "ndbridge._core._OperatorBase",
    .tp_basicsize = sizeof(OperatorObject),
    .tp_dealloc =
        [](PyObject* self) {
          delete &CompiledIn(self);
          Py_TYPE(self)->tp_free(self);
        },
    .tp_vectorcall_offset = offsetof(OperatorObject, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_flags =
        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_methods = operator_methods,
    .tp_new =
        [](PyTypeObject* type, PyObject* arguments, PyObject*) {
          return Enter([&] { return NewOperator(type, arguments); });
        }};

// The subclass has a `__call__` in Python, which torch.compile reads. The
// interpreter itself is sent straight to Vectorcall, which does the same.
absl::StatusOr<PyRef> AdoptOperatorClass(const Call& call) {
  static constinit Name names[] = {"cls", "routes", "route_of", "handlers"};
  NDBRIDGE_ASSIGN_OR_RETURN(
      const auto values, Bind("_adopt_operator_class", call, names, {4, 4, 4}));
  auto* type = reinterpret_cast<PyTypeObject*>(values[0]);
  if (!PyType_Check(values[0]) || PyType_IsSubtype(type, &operator_type) == 0 ||
      !PyDict_Check(values[1]))
    return internal::TypeError("it takes a class of operators, and a dict");
  routing = new Routing{PyRef::NewRef(values[1]), PyRef::NewRef(values[2]),
                        PyRef::NewRef(values[3])};
  type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
  return PyRef::NewRef(Py_None);
}

PyMethodDef operator_functions[] = {
    Method<AdoptOperatorClass>("_adopt_operator_class", nullptr),
    Method<CheckConstant>("_check_constant", nullptr),
    {}};

}  // namespace

absl::Status AddOperators(PyObject* module) {
  for (PyMethodDef* more :
       {operator_functions, torch_operator_functions, xla_operator_functions,
        tensorflow_operator_functions})
    NDBRIDGE_RETURN_IF_ERROR(CheckedCode(PyModule_AddFunctions(module, more)));
  return CheckedCode(PyModule_AddType(module, &operator_type));
}

absl::StatusOr<const Operator*> OperatorIn(PyObject* object) {
  if (PyObject_TypeCheck(object, &operator_type)) return &CompiledIn(object).op;
  return internal::TypeError("a ", internal::TypeName(object),
                             " is not an ndbridge.Operator");
}

}  // namespace ndbridge::python_ext
