// Which calls of an operator torch has to see, and the native functions of
// ndbridge/_operators/torch*.py.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/operators/internal/run.h"
#include "ndbridge/python/internal/frameworks/torch/tracers.h"
#include "python_ext/arguments.h"
#include "python_ext/dtype_type.h"
#include "python_ext/operators/frameworks.h"
#include "python_ext/operators/operator_type.h"
#include "python_ext/operators/torch_shim.h"
#include "python_ext/operators/values.h"

namespace ndbridge::python_ext {
namespace {

// Public attributes of torch, and one of ours, kept for ever.
struct TorchFront {
  bool IsPlainType(PyObject* object) const {
    const auto* type = reinterpret_cast<PyObject*>(Py_TYPE(object));
    return type == tensor.get() || type == parameter.get();
  }

  PyRef tensor;
  PyRef parameter;
  PyRef is_cpu;
  PyRef requires_grad;
  PyRef is_grad_enabled;
  PyRef has_torch_function;
  PyRef record;
};

constinit std::atomic<const TorchFront*> torch_front = nullptr;

NDBRIDGE_COLD NDBRIDGE_NOINLINE absl::Status FindTorchFront() {
  using internal::Attribute, internal::ImportAttribute;
  TorchFront torch;
  NDBRIDGE_ASSIGN_OR_RETURN(torch.tensor, ImportAttribute("torch", "Tensor"));
  NDBRIDGE_ASSIGN_OR_RETURN(torch.parameter,
                            ImportAttribute("torch.nn", "Parameter"));
  for (const auto& [property, name] :
       {std::pair(&torch.is_cpu, "is_cpu"),
        std::pair(&torch.requires_grad, "requires_grad")}) {
    NDBRIDGE_ASSIGN_OR_RETURN(*property, Attribute(torch.tensor.get(), name));
    if (Py_TYPE(property->get())->tp_descr_get == nullptr)
      return internal::TypeError("torch.Tensor.", name, " is not a property");
  }
  NDBRIDGE_ASSIGN_OR_RETURN(torch.is_grad_enabled,
                            ImportAttribute("torch", "is_grad_enabled"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      torch.has_torch_function,
      ImportAttribute("torch.overrides", "has_torch_function_unary"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      torch.record,
      ImportAttribute("ndbridge._operators.torch_autograd", "record"));
  PyObject* native = torch.has_torch_function.get();
  torch_shim::Find(
      PyCFunction_Check(native)
          ? reinterpret_cast<const void*>(PyCFunction_GetFunction(native))
          : nullptr);
  torch_front = new TorchFront(std::move(torch));
  return absl::OkStatus();
}

// Consumes `answer`, a new reference or null. Negative with an exception set.
int TorchSays(PyObject* answer) {
  if (answer == nullptr) return -1;
  const bool yes = answer == Py_True;
  Py_DECREF(answer);
  return yes ? 1 : 0;
}

int TorchSays(const PyRef& property, PyObject* tensor) {
  return TorchSays(
      Py_TYPE(property.get())->tp_descr_get(property.get(), tensor, nullptr));
}

// Null if a mode, a tracer or a transform is running on this thread.
absl::StatusOr<const TorchFront*> TorchIfEager() {
  if (torch_front.load(std::memory_order_acquire) == nullptr) [[unlikely]]
    NDBRIDGE_RETURN_IF_ERROR(FindTorchFront());
  const TorchFront* torch = torch_front.load(std::memory_order_acquire);
  NDBRIDGE_ASSIGN_OR_RETURN(const bool eager,
                            internal::TorchTransformsNothing());
  // Only a TorchFunctionMode makes this true of None.
  const int mode =
      TorchSays(PyObject_CallOneArg(torch->has_torch_function.get(), Py_None));
  if (mode < 0) return StatusFromPythonError();
  return eager && mode == 0 ? torch : nullptr;
}

// Whether all are plain tensors of the CPU, which only autograd may have to
// see.
absl::StatusOr<PyRef> IsPlainInTorch(PyObject* inputs) {
  if (!PyTuple_Check(inputs)) return internal::TypeError("it takes a tuple");
  NDBRIDGE_ASSIGN_OR_RETURN(const TorchFront* torch, TorchIfEager());
  int plain = torch != nullptr ? 1 : 0;
  for (Py_ssize_t i = 0; plain > 0 && i < PyTuple_GET_SIZE(inputs); ++i) {
    PyObject* input = PyTuple_GET_ITEM(inputs, i);
    plain = torch->IsPlainType(input) ? TorchSays(torch->is_cpu, input) : 0;
  }
  return Checked(plain < 0 ? nullptr : PyBool_FromLong(plain));
}

// Text that changes whenever the shapes or dtypes of some call would.
absl::StatusOr<PyRef> KernelTypes(PyObject* object) {
  NDBRIDGE_ASSIGN_OR_RETURN(const internal::Operator* op, OperatorIn(object));
  std::string text = op->text;
  for (const internal::KernelParameter& own : op->signature.parameters) {
    absl::StrAppend(&text, own.common_dtype ? "=" : ";",
                    internal::DescribeDTypes(own.dtypes()));
  }
  return Checked(PyUnicode_FromString(text.c_str()));
}

absl::StatusOr<PyRef> AddTorchKernel(const Call& call) {
  static constinit Name names[] = {"op", "name"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("_add_torch_kernel", call, names, {2, 2, 2}));
  NDBRIDGE_ASSIGN_OR_RETURN(const internal::Operator* op,
                            OperatorIn(values[0]));
  const char* name = PyUnicode_AsUTF8(values[1]);
  if (name == nullptr) return StatusFromPythonError();
  NDBRIDGE_RETURN_IF_ERROR(TorchIfEager().status());
  return Checked(PyBool_FromLong(torch_shim::AddKernel(*op, name) ? 1 : 0));
}

absl::StatusOr<PyRef> RunOnCudaInTorch(const Call& call) {
  static constinit Name names[] = {"op", "arrays", "scalars", "device",
                                   "stream"};
  NDBRIDGE_ASSIGN_OR_RETURN(const auto values,
                            Bind("_run_on_cuda", call, names, {5, 5, 5}));
  NDBRIDGE_ASSIGN_OR_RETURN(const internal::Operator* op,
                            OperatorIn(values[0]));
  const size_t count = op->signature.parameters.size();
  if (!PyTuple_Check(values[1]) ||
      std::cmp_not_equal(PyTuple_GET_SIZE(values[1]), count))
    return internal::TypeError("the arrays must be a tuple of ", count);
  ndb_scalar scalars[internal::kMaxScalars];
  NDBRIDGE_RETURN_IF_ERROR(ParseScalars(*op, values[2], scalars));
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t device, ParseInteger(values[3]));
  NDBRIDGE_ASSIGN_OR_RETURN(const int64_t stream, ParseInteger(values[4]));
  Dims shapes[internal::kMaxOperands];
  int64_t strides[internal::kMaxOperands][kMaxRank];
  TensorView views[internal::kMaxOperands];
  for (size_t i = 0; i < count; ++i) {
    PyObject* address = nullptr;
    PyObject* type = nullptr;
    PyObject* shape = nullptr;
    if (PyArg_Parse(PyTuple_GET_ITEM(values[1], static_cast<Py_ssize_t>(i)),
                    "(OOO)", &address, &type, &shape) == 0)
      return StatusFromPythonError();
    NDBRIDGE_ASSIGN_OR_RETURN(const DType dtype, ParseDType(type));
    NDBRIDGE_ASSIGN_OR_RETURN(shapes[i], ParseShape(shape));
    NDBRIDGE_ASSIGN_OR_RETURN(
        views[i],
        internal::DenseView(dtype, shapes[i], Order::kC, false, strides[i]));
    views[i].data = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred() != nullptr) return StatusFromPythonError();
    views[i].writable = i >= op->signature.inputs;
    views[i].device = {DeviceType::kCuda, static_cast<int32_t>(device)};
  }
  // A launch waits when the stream's queue is full.
  NDBRIDGE_RETURN_IF_ERROR(WithoutGil([&] {
    return internal::RunOperator(*op, {views, count}, scalars,
                                 {.stream = static_cast<uintptr_t>(stream)});
  }));
  return PyRef::NewRef(Py_None);
}

}  // namespace

PyMethodDef torch_operator_functions[] = {
    Unary<IsPlainInTorch>("_is_plain_in_torch"),
    Unary<KernelTypes>("_kernel_types"),
    Method<AddTorchKernel>("_add_torch_kernel", nullptr),
    Method<RunOnCudaInTorch>("_run_on_cuda", nullptr),
    {}};

absl::StatusOr<SeenInTorch> WhoSeesInTorch(
    absl::Span<const ndb_operand> operands) {
  NDBRIDGE_ASSIGN_OR_RETURN(const TorchFront* torch, TorchIfEager());
  if (torch == nullptr) return SeenInTorch::kByAll;
  int tracked = 0;
  for (const ndb_operand& operand : operands) {
    PyObject* argument = operand.argument;
    if (argument == nullptr) continue;
    if (!torch->IsPlainType(argument)) {
      // Another kind of array would make a kernel's result one of that kind.
      if (PyFloat_CheckExact(argument) || PyLong_CheckExact(argument)) continue;
      return SeenInTorch::kByAll;
    }
    if (tracked == 0) tracked = TorchSays(torch->requires_grad, argument);
    if (tracked < 0) return StatusFromPythonError();
  }
  if (tracked > 0)
    tracked = TorchSays(PyObject_CallNoArgs(torch->is_grad_enabled.get()));
  if (tracked < 0) return StatusFromPythonError();
  return tracked > 0 ? SeenInTorch::kByAutograd : SeenInTorch::kByNothing;
}

absl::StatusOr<bool> AreOnTorchsCpu(absl::Span<const ndb_operand> operands) {
  const TorchFront& torch = *torch_front.load();
  for (const ndb_operand& operand : operands) {
    PyObject* argument = operand.argument;
    if (argument == nullptr || !torch.IsPlainType(argument)) continue;
    const int on_cpu = TorchSays(torch.is_cpu, argument);
    if (on_cpu < 0) return StatusFromPythonError();
    if (on_cpu == 0) return false;
  }
  return true;
}

absl::StatusOr<PyRef> RecordInTorch(PyObject* result, PyObject* op,
                                    PyObject* scalars,
                                    absl::Span<const ndb_operand> inputs) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef call,
                            Checked(PyTuple_Pack(3, result, op, scalars)));
  PyObject* arguments[1 + internal::kMaxOperands] = {call.get()};
  for (size_t i = 0; i < inputs.size(); ++i)
    arguments[1 + i] = inputs[i].argument;
  return Checked(PyObject_Vectorcall(torch_front.load()->record.get(),
                                     arguments, 1 + inputs.size(), nullptr));
}

const internal::RunOptions& OptionsInTorch() {
  static constexpr internal::RunOptions kOptions = {
      .waiter = WithoutGil,
      .thread_count = torch_shim::ThreadCount,
      .parallel_for = torch_shim::ParallelFor};
  return kOptions;
}

}  // namespace ndbridge::python_ext
