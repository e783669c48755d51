// The entries for kernels.

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/c/internal/structs.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/operators/internal/signature.h"
#include "ndbridge/python/internal/kernels/compiled_kernel.h"

namespace ndbridge::inline v1::internal::c {
namespace {

const CompiledKernel& KernelOf(const ndb_kernel* kernel) {
  return *reinterpret_cast<const CompiledKernel*>(kernel);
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
  if (parameter.summed && (require.shape.has_value() || require.min_rank != 0 ||
                           std::cmp_not_equal(require.max_rank, kMaxRank))) {
    parameter.terms = {.shape = std::exchange(require.shape, std::nullopt),
                       .copy = Copy::kAlways,
                       .min_rank = std::exchange(require.min_rank, 0),
                       .max_rank = std::exchange(require.max_rank, kMaxRank)};
  }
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
      NDBRIDGE_RETURN_IF_ERROR(ReadKernelParameter(
          needs != nullptr ? needs[i] : nullptr,
          flags != nullptr ? flags[i] : 0, text, signature.parameters[i]));
    }
    *kernel =
        reinterpret_cast<ndb_kernel*>(new CompiledKernel(std::move(signature)));
    return absl::OkStatus();
  });
}

ndb_error* BeginCall(const ndb_kernel* kernel, ndb_operand* operands) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(kernel, "kernel"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(operands, "operands"));
    return KernelOf(kernel).Begin(operands, /*scalars=*/nullptr);
  });
}

ndb_error* EndCall(const ndb_kernel* kernel, ndb_operand* operands,
                   const ndb_tensor* extra, PyObject** result) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(kernel, "kernel"));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(operands, "operands"));
    return KernelOf(kernel).End(operands, BorrowedTensor(RepOf(extra)).get(),
                                result);
  });
}

}  // namespace

absl::Status ReadKernelParameter(const ndb_require* given, uint32_t flags,
                                 const char* text, KernelParameter& parameter) {
  const absl::Status status = ReadParameter(given, flags, parameter);
  return status.ok() ? status
                     : WithContext(status, "parameter '" + parameter.name +
                                               "' of \"" + text + "\"");
}

void AddKernelEntries(ndb_api& api) {
  api.kernel_new = NewKernel;
  api.kernel_free = [](ndb_kernel* kernel) {
    delete reinterpret_cast<CompiledKernel*>(kernel);
  };
  api.begin_call = BeginCall;
  api.end_call = EndCall;
}

}  // namespace ndbridge::inline v1::internal::c
