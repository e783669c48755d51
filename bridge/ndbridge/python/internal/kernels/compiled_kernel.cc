#include "ndbridge/python/internal/kernels/compiled_kernel.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/errors.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/kernels/call.h"

namespace ndbridge::inline v1::internal {
namespace {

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

Operands OperandsOf(const ndb_operand* given, size_t count) {
  Operands operands(count);
  for (size_t i = 0; i < count; ++i) {
    if (IsGiven(given[i])) operands[i].argument = given[i].argument;
  }
  return operands;
}

}  // namespace

CompiledKernel::CompiledKernel(KernelSignature signature)
    : signature_(std::move(signature)),
      plain_(signature_),
      count_(signature_.parameters.size()),
      one_output_(
          signature_.parameters.back().output &&
          std::ranges::count_if(signature_.parameters, [](const auto& own) {
            return own.require.writable;
          }) == 1) {}

absl::Status CompiledKernel::Begin(ndb_operand* operands,
                                   const ndb_scalar* scalars) const {
  const GilTaken gil;
  NDBRIDGE_RETURN_IF_ERROR(EnsureInitialized());
  RunShareOfReleases(Releases());
  if (plain_.Begin(operands, scalars)) return absl::OkStatus();
  return BeginAny(operands, scalars);
}

// An operand's `reserved` owns the `destination` of its KernelOperand if it has
// an argument, and otherwise its `made`.
NDBRIDGE_NOINLINE absl::Status CompiledKernel::BeginAny(
    ndb_operand* given, const ndb_scalar* scalars) const {
  if (PyErr_Occurred() != nullptr) return StatusFromPythonError();
  Operands operands = OperandsOf(given, count_);
  NDBRIDGE_RETURN_IF_ERROR(
      BeginKernelCall(signature_, scalars, absl::MakeSpan(operands)));
  for (KernelOperand& operand : operands) {
    given->tensor =
        reinterpret_cast<ndb_tensor*>(TensorAccess::Take(operand.tensor()));
    given->batch_rank = static_cast<int64_t>(operand.batch_rank);
    if (operand.argument != nullptr) {
      given->reserved = TensorAccess::Take(operand.destination);
    } else {
      given->reserved = operand.made.release();
    }
    ++given;
  }
  return absl::OkStatus();
}

NDBRIDGE_FLATTEN absl::Status CompiledKernel::End(ndb_operand* operands,
                                                  const Tensor& extra,
                                                  PyObject** result) const {
  // The usual end: the one output is the caller's, or an array that was made.
  const ndb_operand& last = operands[count_ - 1];
  if (result == nullptr || extra || !one_output_ || last.tensor == nullptr ||
      !HoldsGil() || (last.reserved != nullptr) == IsGiven(last)) {
    return EndAny(operands, extra, result);
  }
  *result = Py_NewRef(IsGiven(last) ? last.argument
                                    : static_cast<PyObject*>(last.reserved));
  ReleaseOperands({operands, count_});
  return absl::OkStatus();
}

NDBRIDGE_NOINLINE absl::Status CompiledKernel::EndAny(ndb_operand* given,
                                                      const Tensor& extra,
                                                      PyObject** result) const {
  const GilTaken gil;
  Operands operands = OperandsOf(given, count_);
  bool begun = true;
  for (KernelOperand& operand : operands) {
    begun = begun && given->tensor != nullptr;
    operand.tensor() = TensorAccess::Adopt(
        reinterpret_cast<TensorRep*>(std::exchange(given->tensor, nullptr)));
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
  NDBRIDGE_RETURN_IF_ERROR(WriteBack(signature_, absl::MakeSpan(operands)));
  if (result == nullptr) return absl::OkStatus();
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef outputs,
      FinishKernelCall(signature_, absl::MakeSpan(operands), extra));
  *result = outputs.release();
  return absl::OkStatus();
}

}  // namespace ndbridge::inline v1::internal
