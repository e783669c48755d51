// The usual call of a kernel, quickly: dense ndarrays, or torch tensors, that
// need no conversion and no broadcasting. Arrays that share a set of dtypes
// have the same one, which PromoteInto leaves as it is. An output that is given
// must be an ndarray that lies apart from the other arguments. It needs the
// GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_KERNELS_PLAIN_CALL_H_
#define NDBRIDGE_PYTHON_INTERNAL_KERNELS_PLAIN_CALL_H_

#include <Python.h>

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "ndbridge/c_api.h"
#include "ndbridge/operators/internal/signature.h"
#include "ndbridge/python/internal/frameworks/torch/memory.h"
#include "ndbridge/python/internal/numpy/array_view.h"

namespace ndbridge::inline v1::internal {

inline bool IsGiven(const ndb_operand& operand) {
  return operand.argument != nullptr && operand.argument != Py_None;
}

class PlainCalls {
 public:
  // `signature` must outlive this object. It needs no GIL.
  explicit PlainCalls(const KernelSignature& signature);

  // Does what BeginKernelCall would, or returns false with nothing changed. It
  // then leaves a Python exception set if the call must end, as on Ctrl-C.
  bool Begin(ndb_operand* operands, const ndb_scalar* scalars) const;

 private:
  struct Parameter {
    ArrayNeeds needs;
    std::optional<DType> dtype;
    size_t leader;  // The first parameter that has the same dtype.
  };

  bool Match(const ndb_operand* operands, CallShapes& shapes,
             DType* dtypes) const;
  bool MatchOutput(size_t index, const ndb_operand* operands,
                   const CallShapes& shapes, const DType* dtypes) const;
  bool BeginInTorch(ndb_operand* operands, const ndb_scalar* scalars) const;
  // For that. Each gives a null tensor if the call is not plain after all.
  Tensor OpenInTorch(size_t index, PyObject* argument, CallShapes& shapes,
                     DType* dtypes) const;
  Tensor MakeInTorch(size_t index, ndb_operand* operands,
                     const CallShapes& shapes, const DType* dtypes) const;

  const KernelSignature& signature_;
  std::vector<Parameter> parameters_;  // None, if no call can be plain.
  size_t inputs_ = 0;
};

// Drops what a call's operands hold, if none of them has to be written back.
inline void ReleaseOperands(absl::Span<ndb_operand> operands) {
  for (ndb_operand& operand : operands) {
    auto* rep =
        reinterpret_cast<TensorRep*>(std::exchange(operand.tensor, nullptr));
    auto* made = static_cast<PyObject*>(operand.reserved);
    if (rep != nullptr && made != nullptr && rep->references != 1) [[unlikely]]
      HoldStorageInstead(rep, made);
    // What something else still holds ends nothing.
    if (rep != nullptr && rep->release == ReleaseObject &&
        (*rep->owner<PyObject*>() ==
             (made != nullptr ? made : operand.argument) ||
         HasOtherReferences(*rep->owner<PyObject*>()))) {
      if (rep->Unref()) DestroyObjectRep(rep);
    } else {
      ReleaseNow(TensorAccess::Adopt(rep));
    }
    Py_XDECREF(
        static_cast<PyObject*>(std::exchange(operand.reserved, nullptr)));
  }
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_KERNELS_PLAIN_CALL_H_
