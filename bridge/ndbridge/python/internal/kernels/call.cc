#include "ndbridge/python/internal/kernels/call.h"

#include <cstddef>
#include <string>
#include <utility>

#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/convert/internal/copy.h"
#include "ndbridge/convert/internal/runs.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/overlap.h"
#include "ndbridge/core/views.h"
#include "ndbridge/operators/internal/arguments.h"
#include "ndbridge/python/exchange.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/internal/frameworks/times.h"
#include "ndbridge/python/internal/frameworks/torch/tracers.h"
#include "ndbridge/python/internal/kernels/operand_dtypes.h"
#include "ndbridge/python/internal/kernels/overrides.h"
#include "ndbridge/python/internal/kernels/results.h"
#include "ndbridge/python/internal/numpy/array_view.h"

namespace ndbridge::inline v1::internal {
namespace {

// The first argument that belongs to some framework, or null.
PyObject* FirstArray(absl::Span<const KernelOperand> operands) {
  for (const KernelOperand& operand : operands) {
    PyObject* argument = operand.argument;
    if (IsExactArray(argument) ||
        (argument != nullptr && !PyList_Check(argument) &&
         !PyTuple_Check(argument) && !PyArray_IsAnyScalar(argument) &&
         !IsTimeScalar(argument))) {
      return argument;
    }
  }
  return nullptr;
}

class KernelCall {
 public:
  KernelCall(const KernelSignature& signature, const ndb_scalar* scalars,
             absl::Span<KernelOperand> operands)
      : parameters_(signature.parameters),
        operands_(operands),
        like_(FirstArray(operands)),
        broadcasts_(!signature.is_operator),
        shapes_(signature, scalars) {}

  absl::Status Begin() {
    NDBRIDGE_RETURN_IF_ERROR(ForEachGiven<&KernelCall::Open>());
    NDBRIDGE_RETURN_IF_ERROR(ForEachGiven<&KernelCall::MatchEmptyList>());
    NDBRIDGE_RETURN_IF_ERROR(ForEachGiven<&KernelCall::CheckWrittenShape>());
    NDBRIDGE_RETURN_IF_ERROR(
        ChooseOperandDTypes(parameters_, operands_, like_, dtypes_));
    NDBRIDGE_RETURN_IF_ERROR(ForEachGiven<&KernelCall::Conform>());
    NDBRIDGE_RETURN_IF_ERROR(ForEachGiven<&KernelCall::Separate>());
    NDBRIDGE_RETURN_IF_ERROR(ForEachGiven<&KernelCall::Widen>());
    for (size_t i = 0; i < operands_.size(); ++i) {
      NDBRIDGE_RETURN_IF_ERROR(Given(i) ? Broadcast(i) : Allocate(i));
      if (parameters_[i].batched)
        operands_[i].batch_rank = shapes_.batch().size();
    }
    return ForEachGiven<&KernelCall::NoteIfWritten>();
  }

 private:
  bool Given(size_t i) const { return operands_[i].argument != nullptr; }
  bool Written(size_t i) const { return parameters_[i].require.writable; }
  const TensorView& ViewAt(size_t i) const {
    return operands_[i].tensor().view();
  }

  template <absl::Status (KernelCall::*kStep)(size_t)>
  absl::Status ForEachGiven() {
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (Given(i)) NDBRIDGE_RETURN_IF_ERROR((this->*kStep)(i));
    }
    return absl::OkStatus();
  }

  absl::Status Blame(size_t i, const absl::Status& status) const {
    return BlameArgument(parameters_[i], status);
  }

  absl::Status Open(size_t i) {
    KernelOperand& operand = operands_[i];
    PyObject* argument = operand.argument;
    if (DType dtype{}; IsExactArray(argument) && IsPlainArray(argument, dtype))
        [[likely]] {
      operand.tensor() = WrapArray(argument, ViewOfArray(argument, dtype));
      if (!operand.tensor()) return NoMemory();
    } else if (const absl::Status status = OpenAnything(i); !status.ok()) {
      return Blame(i, status);
    }
    return IsEmptyList(i) ? absl::OkStatus()
                          : shapes_.Match(i, ViewAt(i).shape);
  }

  NDBRIDGE_NOINLINE absl::Status OpenAnything(size_t i) {
    KernelOperand& operand = operands_[i];
    PyObject* argument = operand.argument;
    NDBRIDGE_RETURN_IF_ERROR(overrides_.Check(argument));
    NDBRIDGE_ASSIGN_OR_RETURN(operand.source,
                              OpenSource(argument, parameters_[i].require));
    // A download would put the result on another device than the argument.
    if (const Device device = ViewAt(i).device; !device.host_readable()) {
      return ValueError("it is on ", DeviceName(device),
                        ", and the kernel runs on the CPU");
    }
    return operand.source.facts.guessed_dtype ? overrides_.CheckItems(argument)
           : BelongsToTorch(argument)         ? CheckNoDispatchMode()
                                              : absl::OkStatus();
  }

  bool IsEmptyList(size_t i) const {
    return operands_[i].source.facts.guessed_dtype && ViewAt(i).rank() != 0 &&
           ViewAt(i).shape.back() == 0;
  }

  // Such a list cannot show its last axes, so the other arguments give them.
  absl::Status MatchEmptyList(size_t i) {
    if (!IsEmptyList(i)) return absl::OkStatus();
    Tensor& tensor = operands_[i].tensor();
    NDBRIDGE_ASSIGN_OR_RETURN(
        tensor, Reshape(tensor, shapes_.CompleteEmpty(i, ViewAt(i).shape)));
    return shapes_.Match(i, ViewAt(i).shape);
  }

  absl::Status CheckWrittenShape(size_t i) {
    const KernelParameter& own = parameters_[i];
    if (!Written(i)) return absl::OkStatus();
    return own.output && !parameters_[0].output
               ? shapes_.CheckOutput(i, ViewAt(i).shape, ViewAt(own.like).shape)
               : shapes_.CheckWhole(i, ViewAt(i).shape);
  }

  // Whether the kernel writes to a copy of the argument in a wider dtype.
  bool NeedsWidening(size_t i) const {
    const Require& require = parameters_[i].require;
    return Written(i) && ViewAt(i).dtype != dtypes_[i] &&
           require.dtypes.contains(ViewAt(i).dtype) &&
           require.copy != Copy::kNever;
  }

  absl::Status Conform(size_t i) {
    const Require& require = parameters_[i].require;
    const DType dtype = NeedsWidening(i) ? ViewAt(i).dtype : dtypes_[i];
    if (ViewAt(i).dtype == dtype && IsAllThereIs(operands_[i].source) &&
        Meets(ViewAt(i), require)) [[likely]] {
      return absl::OkStatus();
    }
    return Convert(i, dtype, require.copy);
  }

  absl::Status Widen(size_t i) {
    if (!NeedsWidening(i)) return absl::OkStatus();
    if (const absl::Status status = CheckCast(dtypes_[i], ViewAt(i).dtype);
        !status.ok()) {
      return Blame(i, status);
    }
    operands_[i].destination = operands_[i].tensor();
    return Convert(i, dtypes_[i], Copy::kAlways);
  }

  NDBRIDGE_NOINLINE absl::Status Convert(size_t i, DType dtype, Copy copy) {
    KernelOperand& operand = operands_[i];
    Require require = RequireAs(parameters_[i], dtype, ViewAt(i));
    require.copy = copy;
    absl::StatusOr<Tensor> tensor =
        FinishOpened(operand.argument, operand.source, require);
    if (!tensor.ok()) return Blame(i, tensor.status());
    operand.source = {LocalTensor(*std::move(tensor))};
    return absl::OkStatus();
  }

  // Keeps what is written apart from the other operands.
  absl::Status Separate(size_t i) {
    if (!Written(i)) return absl::OkStatus();
    for (size_t k = 0; k < operands_.size(); ++k) {
      if (k == i || !Given(k) || !Overlap(ViewAt(i), ViewAt(k))) continue;
      if (Written(k) || !parameters_[i].in_place) {
        return ValueError("argument '", parameters_[i].name,
                          "' is written, but shares memory with argument '",
                          parameters_[k].name, "'");
      }
      if (!Coincide(ViewAt(i), ViewAt(k)) || !SameItems(i, k))
        NDBRIDGE_RETURN_IF_ERROR(Convert(k, dtypes_[k], Copy::kAlways));
    }
    return absl::OkStatus();
  }

  // Whether one item of the batch is the same axes of both.
  bool SameItems(size_t i, size_t k) const {
    const KernelParameter& a = parameters_[i];
    const KernelParameter& b = parameters_[k];
    return a.batched == b.batched &&
           (!a.batched || a.dimensions.size() == b.dimensions.size());
  }

  absl::Status Broadcast(size_t i) {
    const KernelParameter& own = parameters_[i];
    const absl::Span<const int64_t> shape = ViewAt(i).shape;
    if (!own.batched || !broadcasts_ ||
        shape.first(shape.size() - own.dimensions.size()) == shapes_.batch()) {
      return absl::OkStatus();
    }
    CallShapes::Room room;
    absl::StatusOr<Tensor> tensor =
        BroadcastTo(operands_[i].tensor(), shapes_.ShapeOf(i, room));
    if (!tensor.ok()) return Blame(i, tensor.status());
    operands_[i].tensor() = *std::move(tensor);
    return own.items ? absl::OkStatus() : Conform(i);
  }

  absl::Status Allocate(size_t i) {
    const KernelParameter& own = parameters_[i];
    if (own.any_shape && (i == 0 || parameters_[0].output))
      return TypeError("argument '", own.name, "' is missing");
    NDBRIDGE_RETURN_IF_ERROR(shapes_.CheckLengthsAreGiven(i));
    CallShapes::Room room;
    const Dims shape = shapes_.OutputShape(i, ViewAt(own.like).shape, room);
    const AllocateOptions options = {
        own.require.order, own.require.alignment,
        own.require.packed == true && Info(dtypes_[i]).sub_byte()};
    absl::StatusOr<Tensor> tensor =
        AllocateOnCpuLike(like_, dtypes_[i], shape, options, operands_[i].made);
    if (!tensor.ok()) return Blame(i, tensor.status());
    operands_[i].tensor() = *std::move(tensor);
    if (ViewAt(i).dtype == dtypes_[i] && Meets(ViewAt(i), own.require))
      return absl::OkStatus();
    // It needs a quantized label, or the parameter's type limits its shape.
    Require require = own.require;
    require.dtype = dtypes_[i];
    tensor = ConformSource(operands_[i].tensor(), require, {}, WithoutGil);
    if (!tensor.ok()) return Blame(i, tensor.status());
    operands_[i].tensor() = *std::move(tensor);
    return absl::OkStatus();
  }

  absl::Status NoteIfWritten(size_t i) {
    PyObject* argument = operands_[i].argument;
    return Written(i) && !IsExactArray(argument) ? NoteWrite(argument)
                                                 : absl::OkStatus();
  }

  absl::Span<const KernelParameter> parameters_;
  absl::Span<KernelOperand> operands_;
  PyObject* like_;
  bool broadcasts_;
  CallShapes shapes_;
  DType dtypes_[kMaxOperands];
  UfuncOverrides overrides_;
};

// What a tensor that the function returned is exported like: the argument that
// it came from, if that is of the call's framework, so that it stays itself.
PyObject* LikeFor(const Tensor& extra, absl::Span<KernelOperand> operands) {
  PyObject* first = FirstArray(operands);
  for (KernelOperand& operand : operands) {
    if (first != nullptr && operand.argument != nullptr &&
        Py_IS_TYPE(operand.argument, Py_TYPE(first)) &&
        TensorAccess::Get(operand.tensor()) == TensorAccess::Get(extra)) {
      return operand.argument;
    }
  }
  return first;
}

absl::StatusOr<PyRef> ResultLike(PyObject* like, Tensor tensor) {
  // No framework's tensor can carry a scale.
  return like == nullptr || tensor.view().scaled
             ? ToArrayOrTensor(std::move(tensor))
             : ToPythonLike(like, std::move(tensor));
}

}  // namespace

absl::Status BlameArgument(const KernelParameter& parameter,
                           const absl::Status& status) {
  AddNote(status, "in argument '" + parameter.name + "'");
  return InArgument(parameter.name, status);
}

absl::Status BeginKernelCall(const KernelSignature& signature,
                             const ndb_scalar* scalars,
                             absl::Span<KernelOperand> operands) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].argument == nullptr && !signature.parameters[i].output) {
      return TypeError("argument '", signature.parameters[i].name,
                       "' must be an array, not None");
    }
  }
  return KernelCall(signature, scalars, operands).Begin();
}

absl::Status WriteBack(const KernelSignature& signature,
                       absl::Span<KernelOperand> operands) {
  for (size_t i = 0; i < operands.size(); ++i) {
    KernelOperand& operand = operands[i];
    if (!operand.destination) continue;
    const absl::Status status = CopyIntoView(
        operand.destination.view(), operand.tensor().view(), {}, WithoutGil);
    if (!status.ok()) return BlameArgument(signature.parameters[i], status);
  }
  return absl::OkStatus();
}

absl::StatusOr<PyRef> FinishKernelCall(const KernelSignature& signature,
                                       absl::Span<KernelOperand> operands,
                                       Tensor extra) {
  // A handle, such as a cv::Mat, forgets that its memory is read-only.
  for (KernelOperand& operand : operands) {
    if (!extra || !extra.view().writable) break;
    const TensorView& given = operand.tensor().view();
    if (given.writable || !Overlap(given, extra.view())) continue;
    NDBRIDGE_ASSIGN_OR_RETURN(extra, BroadcastTo(extra, extra.view().shape));
  }
  PyRef all;
  size_t count = extra ? 1 : 0;
  for (const KernelParameter& parameter : signature.parameters)
    count += parameter.output ? 1 : 0;
  if (count == 0) return PyRef::NewRef(Py_None);
  if (count > 1) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        all, Checked(PyTuple_New(static_cast<Py_ssize_t>(count))));
  }
  PyObject* extra_like = extra ? LikeFor(extra, operands) : nullptr;
  // The outputs are the last parameters.
  const size_t first = operands.size() + (extra ? 1 : 0) - count;
  for (size_t i = first; i < first + count; ++i) {
    absl::StatusOr<PyRef> result =
        i == operands.size() ? ResultLike(extra_like, std::exchange(extra, {}))
        : operands[i].argument != nullptr ? PyRef::NewRef(operands[i].argument)
        : operands[i].made
            ? std::move(operands[i].made)
            : ResultLike(FirstArray(operands), std::move(operands[i].tensor()));
    if (count == 1 || !result.ok()) return result;
    PyTuple_SET_ITEM(all.get(), static_cast<Py_ssize_t>(i - first),
                     result->release());
  }
  return all;
}

}  // namespace ndbridge::inline v1::internal
