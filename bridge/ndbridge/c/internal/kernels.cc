// The entries for kernels.

#include <Python.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/c/internal/structs.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/python/errors.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/kernels/call.h"
#include "ndbridge/python/internal/kernels/plain_call.h"
#include "ndbridge/python/internal/kernels/signature.h"

namespace ndbridge::inline v1::internal::c {
namespace {

struct CompiledKernel {
  KernelSignature signature;
  PlainCalls plain{signature};
  size_t count = signature.parameters.size();
  // Whether it writes to one array, which is an output.
  bool one_output =
      signature.parameters.back().output &&
      std::ranges::count_if(signature.parameters, [](const auto& parameter) {
        return parameter.require.writable;
      }) == 1;
};

const CompiledKernel& KernelOf(const ndb_kernel* kernel) {
  return *reinterpret_cast<const CompiledKernel*>(kernel);
}
const KernelSignature& SignatureOf(const ndb_kernel* kernel) {
  return KernelOf(kernel).signature;
}

absl::Status ReadParameter(const ndb_require* given, uint32_t flags,
                           KernelParameter& parameter) {
  NDBRIDGE_RETURN_IF_ERROR(
      CheckFlags(flags,
                 NDB_PARAMETER_IN_PLACE | NDB_PARAMETER_COMMON_DTYPE |
                     NDB_PARAMETER_INPUT | NDB_PARAMETER_ITEMS,
                 "flags"));
  if (parameter.output && (flags & NDB_PARAMETER_INPUT) != 0)
    return ValueError("it is an output, but its type is one for inputs");
  NDBRIDGE_ASSIGN_OR_RETURN(const FullRequire full, ReadRequire(given));
  Require& require = parameter.require = full.require;
  NDBRIDGE_RETURN_IF_ERROR(CheckAlignment(require.alignment));
  if (require.device.value_or(Device{}) != Device{})
    return ValueError("a kernel runs on the CPU");
  if (require.shape.has_value() && !parameter.any_shape) {
    const size_t rank = require.shape->span().size();
    if (rank < parameter.required ||
        (!parameter.batched && rank > parameter.dimensions.size())) {
      return ValueError("its type has rank ", rank, ", which '", parameter.text,
                        "' cannot have");
    }
  }
  parameter.items = parameter.batched && (flags & NDB_PARAMETER_ITEMS) != 0;
  if (parameter.items && require.order == Order::kF)
    return ValueError("its items cannot be in F order");
  require.writable = require.writable || parameter.output;
  if (require.writable && require.copy == Copy::kAlways)
    return ValueError("it is written, so it cannot be a copy");
  parameter.in_place = (flags & NDB_PARAMETER_IN_PLACE) != 0;
  parameter.common_dtype = (flags & NDB_PARAMETER_COMMON_DTYPE) != 0 &&
                           !require.dtypes.empty() &&
                           !require.dtype.has_value();
  return absl::OkStatus();
}

ndb_error* NewKernel(const char* text, const ndb_require* const* needs,
                     const uint32_t* flags, size_t count, ndb_kernel** kernel) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(text, "signature"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(kernel, "kernel"));
    NDBRIDGE_ASSIGN_OR_RETURN(KernelSignature signature, ParseSignature(text));
    if (signature.parameters.size() != count) {
      return ValueError("the signature \"", text, "\" has ",
                        signature.parameters.size(),
                        " arrays, but the function has ", count);
    }
    for (size_t i = 0; i < count; ++i) {
      KernelParameter& parameter = signature.parameters[i];
      if (const absl::Status status =
              ReadParameter(needs != nullptr ? needs[i] : nullptr,
                            flags != nullptr ? flags[i] : 0, parameter);
          !status.ok()) {
        return WithContext(
            status, "parameter '" + parameter.name + "' of \"" + text + "\"");
      }
    }
    *kernel =
        reinterpret_cast<ndb_kernel*>(new CompiledKernel{std::move(signature)});
    return absl::OkStatus();
  });
}

// A binding library's call guard lets go of the GIL before a kernel begins.
class GilTaken {
 public:
  GilTaken() : taken_(!HoldsGil()) {
    if (taken_) ParkIfEnded([this] { state_ = EnsureGil(); });
  }
  GilTaken(const GilTaken&) = delete;
  ~GilTaken() {
    if (taken_ && HoldsGil()) PyGILState_Release(state_);
  }

 private:
  bool taken_;
  PyGILState_STATE state_ = PyGILState_LOCKED;
};

using Operands = absl::InlinedVector<KernelOperand, NDB_MAX_OPERANDS>;

Operands OperandsOf(const ndb_kernel* kernel, const ndb_operand* given) {
  Operands operands(KernelOf(kernel).count);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (IsGiven(given[i])) operands[i].argument = given[i].argument;
  }
  return operands;
}

// An operand's `reserved` owns the `destination` of its KernelOperand if it has
// an argument, and otherwise its `made`.
ndb_error* BeginCall(const ndb_kernel* kernel, ndb_operand* given) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(kernel, "kernel"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(given, "operands"));
    const GilTaken gil;
    NDBRIDGE_RETURN_IF_ERROR(EnsureInitialized());
    RunShareOfReleases(Releases());
    if (KernelOf(kernel).plain.Begin(given)) return absl::OkStatus();
    if (PyErr_Occurred() != nullptr) return StatusFromPythonError();
    Operands operands = OperandsOf(kernel, given);
    NDBRIDGE_RETURN_IF_ERROR(
        BeginKernelCall(SignatureOf(kernel), absl::MakeSpan(operands)));
    for (KernelOperand& operand : operands) {
      given->tensor = HandleOf(std::move(operand.tensor()));
      given->batch_rank = static_cast<int64_t>(operand.batch_rank);
      if (operand.argument != nullptr) {
        given->reserved = HandleOf(std::move(operand.destination));
      } else {
        given->reserved = operand.made.release();
      }
      ++given;
    }
    return absl::OkStatus();
  });
}

NDBRIDGE_NOINLINE ndb_error* EndAnyCall(const ndb_kernel* kernel,
                                        ndb_operand* given,
                                        const ndb_tensor* extra,
                                        PyObject** result) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(kernel, "kernel"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(given, "operands"));
    const GilTaken gil;
    Operands operands = OperandsOf(kernel, given);
    bool begun = true;
    for (KernelOperand& operand : operands) {
      begun = begun && given->tensor != nullptr;
      operand.tensor() =
          TensorAccess::Adopt(RepOf(std::exchange(given->tensor, nullptr)));
      void* reserved = std::exchange(given->reserved, nullptr);
      if (operand.argument != nullptr) {
        operand.destination =
            TensorAccess::Adopt(static_cast<TensorRep*>(reserved));
      } else {
        operand.made = PyRef::Steal(static_cast<PyObject*>(reserved));
      }
      if (operand.made && operand.tensor()) {
        HoldStorageInstead(TensorAccess::Get(operand.tensor()),
                           operand.made.get());
      }
      ++given;
    }
    if (!begun) return ValueError("the call has not begun, or has ended");
    NDBRIDGE_RETURN_IF_ERROR(
        WriteBack(SignatureOf(kernel), absl::MakeSpan(operands)));
    if (result == nullptr) return absl::OkStatus();
    NDBRIDGE_ASSIGN_OR_RETURN(
        PyRef outputs,
        FinishKernelCall(SignatureOf(kernel), absl::MakeSpan(operands),
                         TensorOf(extra)));
    *result = outputs.release();
    return absl::OkStatus();
  });
}

NDBRIDGE_FLATTEN ndb_error* EndCall(const ndb_kernel* kernel,
                                    ndb_operand* given, const ndb_tensor* extra,
                                    PyObject** result) {
  if (kernel == nullptr || given == nullptr || result == nullptr ||
      extra != nullptr)
    return EndAnyCall(kernel, given, extra, result);
  // The usual end: the one output is the caller's, or an array that was made.
  const size_t count = KernelOf(kernel).count;
  const ndb_operand& last = given[count - 1];
  if (!KernelOf(kernel).one_output || last.tensor == nullptr || !HoldsGil() ||
      (last.reserved != nullptr) == IsGiven(last)) {
    return EndAnyCall(kernel, given, extra, result);
  }
  *result = Py_NewRef(IsGiven(last) ? last.argument
                                    : static_cast<PyObject*>(last.reserved));
  ReleaseOperands({given, count});
  return nullptr;
}

}  // namespace

void AddKernelEntries(ndb_api& api) {
  api.kernel_new = NewKernel;
  api.kernel_free = [](ndb_kernel* kernel) {
    delete reinterpret_cast<CompiledKernel*>(kernel);
  };
  api.begin_call = BeginCall;
  api.end_call = EndCall;
}

}  // namespace ndbridge::inline v1::internal::c
