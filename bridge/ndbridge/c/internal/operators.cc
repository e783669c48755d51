// The entries for operators.

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/c/internal/structs.h"
#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/core/internal/overlap.h"
#include "ndbridge/operators/internal/operator.h"
#include "ndbridge/operators/internal/run.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/release/tensor_objects.h"

namespace ndbridge::inline v1::internal::c {
namespace {

const Operator& OperatorOf(const ndb_operator* op) {
  return *reinterpret_cast<const Operator*>(op);
}

// Reads the part of a spec that a gradient's has too.
absl::StatusOr<Operator> ReadFunctions(const ndb_operator_spec& spec) {
  NDBRIDGE_RETURN_IF_ERROR(NotNull(spec.run, "run"));
  NDBRIDGE_RETURN_IF_ERROR(NotNull(spec.parameters, "parameters"));
  if (spec.count == 0 || spec.count > kMaxOperands + kMaxScalars) {
    return ValueError("it must have from 1 to ", kMaxOperands + kMaxScalars,
                      " parameters, not ", spec.count);
  }
  return Operator{.on_cpu = spec.run,
                  .on_cuda = spec.run_cuda,
                  .context = spec.context,
                  .take_error = StatusOf};
}

// The dtype of each parameter that is a scalar.
absl::StatusOr<std::vector<std::optional<DType>>> ReadScalarTypes(
    const ndb_operator_spec& spec) {
  std::vector<std::optional<DType>> types(spec.count);
  for (size_t i = 0; i < spec.count; ++i) {
    if (spec.parameters[i].scalar == 0) continue;
    NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype,
                              ReadDType(spec.parameters[i].scalar));
    if (dtype != DType::kBool && dtype != DType::kFloat64 &&
        (!IsInteger(dtype) || Info(dtype).sub_byte() ||
         Info(dtype).quantized())) {
      return TypeError("a scalar cannot be of ", Info(dtype).name);
    }
    types[i] = dtype;
  }
  return types;
}

absl::Status ReadArrays(const ndb_operator_spec& spec, Operator& op) {
  KernelParameter* next = op.signature.parameters.data();
  for (const ndb_operator_parameter& given :
       absl::MakeSpan(spec.parameters, spec.count)) {
    if (given.scalar != 0) continue;
    NDBRIDGE_RETURN_IF_ERROR(ReadKernelParameter(given.require, given.flags,
                                                 op.text.c_str(), *next++));
  }
  return absl::OkStatus();
}

absl::StatusOr<Operator> ReadGradient(const ndb_operator_spec* given,
                                      const Operator& op) {
  NDBRIDGE_ASSIGN_OR_RETURN(const ndb_operator_spec spec,
                            ReadStruct(given, "vjp"));
  NDBRIDGE_ASSIGN_OR_RETURN(Operator vjp, ReadFunctions(spec));
  vjp.module = op.module;
  vjp.name = op.name + "_vjp";
  vjp.signature = GradientSignature(op.signature);
  std::vector<std::string> sides[2];
  for (const KernelParameter& own : vjp.signature.parameters)
    sides[own.output ? 1 : 0].push_back(own.text);
  std::vector<std::optional<DType>> wanted;
  for (const ScalarParameter& scalar : vjp.signature.scalars) {
    sides[0].push_back(scalar.name);
    wanted.emplace_back(scalar.dtype);
  }
  vjp.text =
      absl::StrJoin(sides[0], ", ") + " -> " + absl::StrJoin(sides[1], ", ");
  NDBRIDGE_ASSIGN_OR_RETURN(auto types, ReadScalarTypes(spec));
  const size_t arrays = std::erase(types, std::nullopt);
  if (arrays > kMaxOperands)
    return ValueError("it has more than ", kMaxOperands, " arrays");
  if (arrays != vjp.signature.parameters.size() || types != wanted) {
    return ValueError("its parameters must be \"", vjp.text,
                      "\", with the operator's types for the scalars");
  }
  NDBRIDGE_RETURN_IF_ERROR(ReadArrays(spec, vjp));
  return vjp;
}

absl::StatusOr<const Operator*> Define(const ndb_operator_spec& spec) {
  NDBRIDGE_ASSIGN_OR_RETURN(Operator op, ReadFunctions(spec));
  op.module = spec.module;
  op.name = spec.name;
  op.doc = spec.doc != nullptr ? spec.doc : "";
  op.text = spec.signature;
  NDBRIDGE_ASSIGN_OR_RETURN(const auto types, ReadScalarTypes(spec));
  NDBRIDGE_ASSIGN_OR_RETURN(op.signature, ParseSignature(op.text, types));
  NDBRIDGE_RETURN_IF_ERROR(ReadArrays(spec, op));
  if (spec.vjp == nullptr) return DefineOperator(std::move(op), nullptr);
  absl::StatusOr<Operator> vjp = ReadGradient(spec.vjp, op);
  if (!vjp.ok()) return WithContext(vjp.status(), "its gradient");
  return DefineOperator(std::move(op), &*vjp);
}

ndb_error* NewOperator(const ndb_operator_spec* given,
                       const ndb_operator** result) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(given, "spec"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(result, "result"));
    NDBRIDGE_ASSIGN_OR_RETURN(const ndb_operator_spec spec,
                              ReadStruct(given, "spec"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(spec.module, "module"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(spec.name, "name"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(spec.signature, "signature"));
    const absl::StatusOr<const Operator*> op = Define(spec);
    if (!op.ok())
      return WithContext(op.status(), std::string("operator ") + spec.name);
    *result = reinterpret_cast<const ndb_operator*>(*op);
    return absl::OkStatus();
  });
}

absl::Status ReadScalars(const Operator& op, const ndb_scalar* given,
                         ndb_scalar* values) {
  for (const ScalarParameter& scalar : op.signature.scalars) {
    if (given == nullptr && !scalar.fallback.has_value())
      return TypeError("argument '", scalar.name, "' has no default");
    *values =
        given != nullptr ? *given++ : scalar.fallback.value_or(ndb_scalar());
    NDBRIDGE_RETURN_IF_ERROR(CheckScalar(scalar, *values++));
  }
  return absl::OkStatus();
}

ndb_error* RunOnViews(const ndb_operator* handle, const ndb_view* const* given,
                      size_t count, const ndb_scalar* scalars,
                      uintptr_t stream) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(handle, "op"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(given, "views"));
    const Operator& op = OperatorOf(handle);
    const auto& parameters = op.signature.parameters;
    if (count != parameters.size()) {
      return ValueError("the operator ", op.key, " has ", parameters.size(),
                        " arrays, not ", count);
    }
    ndb_scalar values[kMaxScalars];
    NDBRIDGE_RETURN_IF_ERROR(ReadScalars(op, scalars, values));
    TensorView views[kMaxOperands];
    int64_t dims[kMaxOperands][2 * kMaxRank];
    for (size_t i = 0; i < count; ++i) {
      NDBRIDGE_ASSIGN_OR_RETURN(views[i], ReadValidView(given[i], dims[i]));
      for (size_t k = 0; k < i && parameters[i].output; ++k) {
        if (!Overlap(views[i], views[k])) continue;
        return ValueError("argument '", parameters[i].name,
                          "' is written, but shares memory with argument '",
                          parameters[k].name, "'");
      }
    }
    return RunOperator(op, {views, count}, values, {.stream = stream});
  });
}

absl::Status CheckInPackage() {
  if (own_tensor_class != nullptr) return absl::OkStatus();
  return RuntimeError(
      "only the package has Python's operators; use the table that "
      "ndb_import_package() returns");
}

PyObject* OperatorToPython(const ndb_operator* op) {
  return Enter([&]() -> absl::StatusOr<PyRef> {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(op, "op"));
    NDBRIDGE_RETURN_IF_ERROR(CheckInPackage());
    return CallImported("ndbridge", "Operator",
                        Checked(PyLong_FromLongLong(OperatorOf(op).id)));
  });
}

ndb_error* OperatorFromPython(PyObject* object, const ndb_operator** result) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(object, "object"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(result, "result"));
    NDBRIDGE_RETURN_IF_ERROR(CheckInPackage());
    const Operator* op = nullptr;
    if (static constinit Name core("ndbridge._core");
        IsLoadedSubtype(Py_TYPE(object), core, "_OperatorBase")) {
      NDBRIDGE_ASSIGN_OR_RETURN(const PyRef id, Attribute(object, "_id"));
      op = FindOperator(PyLong_AsLongLong(id.get()));
      if (PyErr_Occurred() != nullptr) return StatusFromPythonError();
    }
    if (op == nullptr)
      return TypeError("a ", TypeName(object), " is not an ndbridge.Operator");
    *result = reinterpret_cast<const ndb_operator*>(op);
    return absl::OkStatus();
  });
}

}  // namespace

void AddOperatorEntries(ndb_api& api) {
  api.operator_new = NewOperator;
  api.operator_run = RunOnViews;
  api.operator_to_python = OperatorToPython;
  api.operator_from_python = OperatorFromPython;
}

}  // namespace ndbridge::inline v1::internal::c
