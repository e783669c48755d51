// Operators as one op of TensorFlow's, through its C API for ops and kernels.
// ndbridge/_operators/tensorflow.py makes the nodes. Only registering needs the
// GIL: the kernel runs on TensorFlow's threads, and never uses Python.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/match.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/operators/internal/arguments.h"
#include "ndbridge/operators/internal/run.h"
#include "ndbridge/platform/internal/libraries.h"
#include "python_ext/arguments.h"
#include "python_ext/operators/frameworks.h"

namespace ndbridge::python_ext {
namespace {
namespace tf {

// Saved graphs hold these names, so they must never change.
constexpr char kOpName[] = "NdbridgeOperator";
// The arrays, and then each scalar as a tensor of rank 0. As an attribute, a
// scalar would cost an eager call a new kernel for each of its values.
constexpr char kInputs[] = "inputs: Tin";
constexpr char kOutputs[] = "outputs: Tout";
constexpr const char* kAttributes[] = {
    "Tin: list(type)",      "Tout: list(type)", "id: int",
    "key: string",           // For errors.
    "refusal: string = ''",  // If there is one, the node only fails with it.
    "gradient: string = ''"  // For Python alone.
};

// TensorFlow's handles.
struct Construction;
struct Context;
struct KernelBuilder;
struct OpBuilder;
struct Outcome;  // TF_Status, whose codes are Abseil's.
struct ShapeContext;
struct Value;  // TF_Tensor.

// The first fields of a TF_Buffer.
struct Buffer {
  const char* data;
  size_t length;
};

// The functions that are used, each named "TF_" and this in TensorFlow.
#define NDBRIDGE_TENSORFLOW_FUNCTIONS(F)                                 \
  F(NewStatus, Outcome*())                                               \
  F(DeleteStatus, void(Outcome*))                                        \
  F(SetStatus, void(Outcome*, int, const char*))                         \
  F(GetCode, int(const Outcome*))                                        \
  F(Message, const char*(const Outcome*))                                \
  F(GetAllOpList, Buffer*())                                             \
  F(DeleteBuffer, void(Buffer*))                                         \
  F(NewOpDefinitionBuilder, OpBuilder*(const char*))                     \
  F(OpDefinitionBuilderAddAttr, void(OpBuilder*, const char*))           \
  F(OpDefinitionBuilderAddInput, void(OpBuilder*, const char*))          \
  F(OpDefinitionBuilderAddOutput, void(OpBuilder*, const char*))         \
  F(OpDefinitionBuilderSetShapeInferenceFunction,                        \
    void(OpBuilder*, void (*)(ShapeContext*, Outcome*)))                 \
  F(ShapeInferenceContextSetUnknownShape, void(ShapeContext*, Outcome*)) \
  F(RegisterOpDefinition, void(OpBuilder*, Outcome*))                    \
  F(NewKernelBuilder,                                                    \
    KernelBuilder*(const char*, const char*, void* (*)(Construction*),   \
                   void (*)(void*, Context*), void (*)(void*)))          \
  F(RegisterKernelBuilder, void(const char*, KernelBuilder*, Outcome*))  \
  F(OpKernelConstruction_GetAttrInt64,                                   \
    void(Construction*, const char*, int64_t*, Outcome*))                \
  F(OpKernelConstruction_GetAttrSize,                                    \
    void(Construction*, const char*, int32_t*, int32_t*, Outcome*))      \
  F(OpKernelConstruction_GetAttrString,                                  \
    void(Construction*, const char*, char*, size_t, Outcome*))           \
  F(OpKernelConstruction_Failure, void(Construction*, Outcome*))         \
  F(OpKernelContext_Failure, void(Context*, Outcome*))                   \
  F(NumInputs, int(Context*))                                            \
  F(NumOutputs, int(Context*))                                           \
  F(GetInput, void(Context*, int, Value**, Outcome*))                    \
  F(ExpectedOutputDataType, int(Context*, int))                          \
  F(AllocateOutput,                                                      \
    Value*(Context*, int, int, const int64_t*, int, size_t, Outcome*))   \
  F(TensorType, int(const Value*))                                       \
  F(NumDims, int(const Value*))                                          \
  F(Dim, int64_t(const Value*, int))                                     \
  F(TensorData, void*(const Value*))                                     \
  F(DeleteTensor, void(Value*))

struct Api {
#define NDBRIDGE_FIELD(name, ...) std::add_pointer_t<__VA_ARGS__> name;
  NDBRIDGE_TENSORFLOW_FUNCTIONS(NDBRIDGE_FIELD)
#undef NDBRIDGE_FIELD
};

// It is filled before the op is registered, and then never changes.
constinit Api api = {};

absl::Status FindApi(const void* address) {
  const char* missing = nullptr;
  const auto find = [&]<class Function>(const char* name, Function& function) {
    function =
        reinterpret_cast<Function>(internal::SymbolSeenFrom(address, name));
    if (function == nullptr) missing = name;
  };
#define NDBRIDGE_FIND(name, ...) find("TF_" #name, api.name);
  NDBRIDGE_TENSORFLOW_FUNCTIONS(NDBRIDGE_FIND)
#undef NDBRIDGE_FIND
#undef NDBRIDGE_TENSORFLOW_FUNCTIONS
  if (missing == nullptr) return absl::OkStatus();
  return internal::RuntimeError(
      "this TensorFlow cannot run operators, since it does not export ",
      missing);
}

struct Deleter {
  void operator()(Outcome* outcome) const { api.DeleteStatus(outcome); }
  void operator()(Value* value) const { api.DeleteTensor(value); }
  void operator()(Buffer* buffer) const { api.DeleteBuffer(buffer); }
};
template <class Handle>
using Owned = std::unique_ptr<Handle, Deleter>;

absl::Status StatusOf(const Outcome* outcome) {
  const int code = api.GetCode(outcome);
  if (code == 0) return absl::OkStatus();
  return {static_cast<absl::StatusCode>(code), api.Message(outcome)};
}

// Calls `function(outcome)`, and gives its error to `fail`.
template <class Handle, class Function>
void Report(Handle* handle, void (*fail)(Handle*, Outcome*),
            Function function) {
  const Owned<Outcome> outcome(api.NewStatus());
  const absl::Status status =
      internal::CatchNoMemory([&] { return function(outcome.get()); });
  if (status.ok()) return;
  // Loops over a dataset would take OutOfRange for the end of their data.
  const absl::StatusCode code = absl::IsOutOfRange(status)
                                    ? absl::StatusCode::kInvalidArgument
                                    : status.code();
  api.SetStatus(outcome.get(), static_cast<int>(code),
                std::string(status.message()).c_str());
  fail(handle, outcome.get());
}

// The attributes of one node.
struct Node {
  int64_t id = 0;
  std::string key;
  std::string refusal;
};

absl::StatusOr<std::string> ReadText(Construction* from, const char* name,
                                     Outcome* outcome) {
  int32_t items = 0;
  int32_t bytes = 0;
  api.OpKernelConstruction_GetAttrSize(from, name, &items, &bytes, outcome);
  NDBRIDGE_RETURN_IF_ERROR(StatusOf(outcome));
  std::string text(std::max(bytes, 0), '\0');
  api.OpKernelConstruction_GetAttrString(from, name, text.data(), text.size(),
                                         outcome);
  NDBRIDGE_RETURN_IF_ERROR(StatusOf(outcome));
  return text;
}

void* NewNode(Construction* from) {
  std::unique_ptr<Node> node;
  Report(from, api.OpKernelConstruction_Failure,
         [&](Outcome* outcome) -> absl::Status {
           node = std::make_unique<Node>();
           NDBRIDGE_ASSIGN_OR_RETURN(node->key, ReadText(from, "key", outcome));
           NDBRIDGE_ASSIGN_OR_RETURN(node->refusal,
                                     ReadText(from, "refusal", outcome));
           api.OpKernelConstruction_GetAttrInt64(from, "id", &node->id,
                                                 outcome);
           return StatusOf(outcome);
         });
  return node.release();
}

// One run of a node. A graph may come from a file, or from the time before its
// operator was changed, so nothing in it is trusted.
class NodeCall {
 public:
  NodeCall(const internal::Operator& op, Context* context, Outcome* outcome)
      : op_(op),
        signature_(op.signature),
        context_(context),
        outcome_(outcome) {}

  absl::Status Run() {
    const size_t inputs = signature_.inputs;
    const size_t scalars = signature_.scalars.size();
    const size_t outputs = signature_.parameters.size() - inputs;
    if (std::cmp_not_equal(api.NumInputs(context_), inputs + scalars) ||
        std::cmp_not_equal(api.NumOutputs(context_), outputs)) {
      return internal::ValueError(
          "the graph gives it ", api.NumInputs(context_), " inputs and ",
          api.NumOutputs(context_), " outputs, but its signature is '",
          op_.text, "'");
    }
    for (size_t i = 0; i < inputs; ++i) {
      if (const absl::Status status = TakeArray(i); !status.ok())
        return internal::InArgument(signature_.parameters[i].name, status);
    }
    for (size_t i = 0; i < scalars; ++i)
      NDBRIDGE_RETURN_IF_ERROR(TakeScalar(i));
    return internal::RunOperator(
        op_, views_, scalars_, {internal::PromotesAs::kTensorFlow},
        [this](size_t i, DType dtype, absl::Span<const int64_t> shape) {
          return MakeOutput(i, dtype, shape);
        });
  }

 private:
  absl::StatusOr<Owned<Value>> Input(size_t index) {
    Value* value = nullptr;
    api.GetInput(context_, static_cast<int>(index), &value, outcome_);
    Owned<Value> owned(value);
    NDBRIDGE_RETURN_IF_ERROR(StatusOf(outcome_));
    return owned;
  }

  // The view of `values_[i]`, whose shape is valid and lives long enough.
  TensorView ViewOf(size_t i, DType dtype, absl::Span<const int64_t> shape) {
    internal::FillDenseStrides(shape, Info(dtype).itemsize(), Order::kC,
                               strides_[i]);
    return {.data = api.TensorData(values_[i].get()),
            .dtype = dtype,
            .writable = i >= signature_.inputs,
            .shape = shape,
            .byte_strides = {strides_[i], shape.size()}};
  }

  absl::Status TakeArray(size_t i) {
    NDBRIDGE_ASSIGN_OR_RETURN(values_[i], Input(i));
    const Value* value = values_[i].get();
    const std::optional<DType> dtype =
        DTypeFromTensorFlow(api.TensorType(value));
    if (!dtype.has_value() || Info(*dtype).kind == DTypeKind::kOpaque)
      return internal::TypeError("in TensorFlow it must hold numbers");
    const int rank = api.NumDims(value);
    if (std::cmp_greater(rank, kMaxRank))
      return internal::ValueError("it has more than ", kMaxRank, " axes");
    for (int axis = 0; axis < rank; ++axis)
      shapes_[i][axis] = api.Dim(value, axis);
    const auto shape = absl::MakeConstSpan(shapes_[i], rank);
    NDBRIDGE_RETURN_IF_ERROR(internal::CheckShape(*dtype, shape));
    views_.push_back(ViewOf(i, *dtype, shape));
    return absl::OkStatus();
  }

  absl::Status TakeScalar(size_t i) {
    const internal::ScalarParameter& own = signature_.scalars[i];
    NDBRIDGE_ASSIGN_OR_RETURN(const Owned<Value> value,
                              Input(signature_.inputs + i));
    const bool is_integer =
        own.dtype != DType::kBool && own.dtype != DType::kFloat64;
    const DTypeInfo& info = Info(is_integer ? DType::kInt64 : own.dtype);
    if (api.TensorType(value.get()) != info.tensorflow ||
        api.NumDims(value.get()) != 0) {
      return internal::TypeError("argument '", own.name, "' must be one ",
                                 info.name);
    }
    const void* data = api.TensorData(value.get());
    scalars_[i] = {};
    if (own.dtype == DType::kFloat64) {
      scalars_[i].real = *static_cast<const double*>(data);
    } else if (is_integer) {
      scalars_[i].integer = *static_cast<const int64_t*>(data);
    } else {
      scalars_[i].integer = *static_cast<const char*>(data) != 0 ? 1 : 0;
    }
    return internal::CheckScalar(own, scalars_[i]);
  }

  absl::StatusOr<TensorView> MakeOutput(size_t i, DType dtype,
                                        absl::Span<const int64_t> shape) {
    const DTypeInfo& info = Info(dtype);
    const int index = static_cast<int>(i - signature_.inputs);
    if (info.kind == DTypeKind::kOpaque ||
        api.ExpectedOutputDataType(context_, index) != info.tensorflow) {
      return internal::TypeError("the graph does not take ", info.name,
                                 " for '", signature_.parameters[i].name, "'");
    }
    std::ranges::copy(shape, shapes_[i]);
    const TensorView wanted = {.dtype = dtype,
                               .shape = {shapes_[i], shape.size()}};
    values_[i].reset(api.AllocateOutput(
        context_, index, info.tensorflow, shapes_[i],
        static_cast<int>(shape.size()), wanted.nbytes(), outcome_));
    NDBRIDGE_RETURN_IF_ERROR(StatusOf(outcome_));
    return ViewOf(i, dtype, wanted.shape);
  }

  const internal::Operator& op_;
  const internal::KernelSignature& signature_;
  Context* context_;
  Outcome* outcome_;
  Owned<Value> values_[internal::kMaxOperands];
  absl::InlinedVector<TensorView, internal::kMaxOperands> views_;  // Of inputs.
  ndb_scalar scalars_[internal::kMaxScalars];
  int64_t shapes_[internal::kMaxOperands][kMaxRank];
  int64_t strides_[internal::kMaxOperands][kMaxRank];
};

absl::Status RunNode(const Node& node, Context* context, Outcome* outcome) {
  if (!node.refusal.empty()) return absl::UnimplementedError(node.refusal);
  // TensorFlow keeps its kernels, and the module may be imported later.
  const internal::Operator* op = internal::FindOperator(node.id);
  if (op == nullptr) {
    return absl::NotFoundError(
        absl::StrCat("the operator ", node.key,
                     " is not in this process; import its module first"));
  }
  const absl::Status status = NodeCall(*op, context, outcome).Run();
  return status.ok() ? status : internal::WithContext(status, op->key);
}

void Compute(void* node, Context* context) {
  Report(context, api.OpKernelContext_Failure, [&](Outcome* outcome) {
    return RunNode(*static_cast<const Node*>(node), context, outcome);
  });
}

// TensorFlow would abort at a second op of the same name.
absl::Status CheckNameIsFree() {
  const Owned<Buffer> all(api.GetAllOpList());
  if (!absl::StrContains(absl::string_view(all->data, all->length), kOpName))
    return absl::OkStatus();
  return internal::RuntimeError(
      "TensorFlow already has the op ", kOpName,
      ", from another copy of ndbridge; a process can use only one with it");
}

// Returns whether this call registered the op. `native_class` is a class that
// TensorFlow defines in C, and so leads to its libraries.
absl::StatusOr<PyRef> RegisterOp(PyObject* native_class) {
  static constinit bool registered = false;  // The GIL is held throughout.
  if (registered) return PyRef::NewRef(Py_False);
  if (!PyType_Check(native_class))
    return internal::TypeError("it takes a class of TensorFlow's");
  NDBRIDGE_RETURN_IF_ERROR(FindApi(reinterpret_cast<void*>(
      reinterpret_cast<PyTypeObject*>(native_class)->tp_init)));
  NDBRIDGE_RETURN_IF_ERROR(CheckNameIsFree());

  const Owned<Outcome> outcome(api.NewStatus());
  OpBuilder* op = api.NewOpDefinitionBuilder(kOpName);
  api.OpDefinitionBuilderAddInput(op, kInputs);
  api.OpDefinitionBuilderAddOutput(op, kOutputs);
  for (const char* attribute : kAttributes)
    api.OpDefinitionBuilderAddAttr(op, attribute);
  // A shape function in C cannot read `id`, so Python sets the shapes.
  api.OpDefinitionBuilderSetShapeInferenceFunction(
      op, api.ShapeInferenceContextSetUnknownShape);
  api.RegisterOpDefinition(op, outcome.get());
  NDBRIDGE_RETURN_IF_ERROR(StatusOf(outcome.get()));
  api.RegisterKernelBuilder(
      kOpName,
      api.NewKernelBuilder(kOpName, "CPU", NewNode, Compute,
                           [](void* node) { delete static_cast<Node*>(node); }),
      outcome.get());
  NDBRIDGE_RETURN_IF_ERROR(StatusOf(outcome.get()));
  registered = true;
  return PyRef::NewRef(Py_True);
}

}  // namespace tf
}  // namespace

PyMethodDef tensorflow_operator_functions[] = {
    Unary<tf::RegisterOp>("_register_tensorflow_op"), {}};

}  // namespace ndbridge::python_ext
