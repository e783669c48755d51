// The dtypes in which one call of a kernel runs. It needs the GIL.

#ifndef NDBRIDGE_PYTHON_INTERNAL_KERNELS_OPERAND_DTYPES_H_
#define NDBRIDGE_PYTHON_INTERNAL_KERNELS_OPERAND_DTYPES_H_

#include <Python.h>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/convert/internal/promotion.h"
#include "ndbridge/operators/internal/signature.h"
#include "ndbridge/python/internal/kernels/call.h"

namespace ndbridge::inline v1::internal {

// How a framework promotes with its present settings.
absl::StatusOr<Promotion> PromotionOf(PromotesAs framework);

// Fails as a kernel's call in `dtype` would for a number or a list, which
// something else is about to convert.
absl::Status CheckConstant(PyObject* argument, DType dtype,
                           PromotesAs framework);

// ChooseDTypes, for operands that have been opened. The framework of `like`
// sets the rules of promotion, and null stands for NumPy.
absl::Status ChooseOperandDTypes(absl::Span<const KernelParameter> parameters,
                                 absl::Span<KernelOperand> operands,
                                 PyObject* like, DType* dtypes);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_KERNELS_OPERAND_DTYPES_H_
