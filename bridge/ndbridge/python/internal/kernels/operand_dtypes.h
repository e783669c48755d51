// The dtypes in which one call of a kernel runs. It needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_KERNELS_OPERAND_DTYPES_H_
#define NDBRIDGE_PYTHON_INTERNAL_KERNELS_OPERAND_DTYPES_H_

#include <Python.h>

#include <cstddef>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/convert/internal/promotion.h"
#include "ndbridge/convert/internal/runs.h"
#include "ndbridge/python/internal/kernels/call.h"
#include "ndbridge/python/internal/kernels/signature.h"

namespace ndbridge::inline v1::internal {

class OperandDTypes {
 public:
  // It borrows all three. The framework of `like` sets the rules of promotion,
  // and null stands for NumPy.
  OperandDTypes(absl::Span<const KernelParameter> parameters,
                absl::Span<KernelOperand> operands, PyObject* like)
      : parameters_(parameters), operands_(operands), like_(like) {}

  // Chooses the dtype of one operand. Call it for each in turn, once they have
  // all been opened. An argument that no dtype fits is no error here, since
  // converting it gives a better one.
  absl::Status Choose(size_t i);

  DType operator[](size_t i) const { return dtypes_[i]; }

 private:
  absl::StatusOr<DType> ChooseFromSet(size_t i);
  absl::StatusOr<Values> ValuesOf(size_t i);
  absl::Status CheckNumbersFit(size_t i);
  absl::StatusOr<Promotion> FrameworksPromotion();

  absl::Span<const KernelParameter> parameters_;
  absl::Span<KernelOperand> operands_;
  PyObject* like_;
  std::optional<Promotion> promotion_;  // It is found when it is first needed.
  DType dtypes_[kMaxOperands];
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_KERNELS_OPERAND_DTYPES_H_
