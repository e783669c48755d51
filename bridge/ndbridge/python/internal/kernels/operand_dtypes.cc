#include "ndbridge/python/internal/kernels/operand_dtypes.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "ndbridge/convert/internal/runs.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/operators/internal/arguments.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/exchange_types.h"
#include "ndbridge/python/internal/frameworks/frameworks.h"
#include "ndbridge/python/internal/frameworks/sources.h"
#include "ndbridge/python/internal/frameworks/torch/tracers.h"
#include "ndbridge/python/internal/kernels/overrides.h"
#include "ndbridge/python/internal/numpy/array_view.h"

namespace ndbridge::inline v1::internal {
namespace {

absl::StatusOr<DType> TorchsDefaultFloat() {
  static constinit Name torch("torch");
  const PyRef get = LoadedAttribute(torch, "get_default_dtype");
  if (!get) return DType::kFloat32;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef current,
                            Checked(PyObject_CallNoArgs(get.get())));
  for (const DType dtype :
       {DType::kFloat32, DType::kFloat16, DType::kBfloat16}) {
    if (LoadedAttribute(torch, Info(dtype).name).get() == current.get())
      return dtype;
  }
  return DType::kFloat64;
}

PromotesAs FrameworkOf(PyObject* like) {
  if (like == nullptr || PyArray_Check(like)) return PromotesAs::kNumpy;
  return BelongsToTorch(like)              ? PromotesAs::kTorch
         : IsTensorFlowType(Py_TYPE(like)) ? PromotesAs::kTensorFlow
         : IsJaxType(Py_TYPE(like))        ? PromotesAs::kJax
                                           : PromotesAs::kNumpy;
}

// Whether a sequence of that rank begins with one of Python's own numbers, or
// is empty. Otherwise its items had a dtype.
absl::StatusOr<bool> BeginsWithNumber(PyObject* sequence,
                                      const TensorView& view) {
  if (view.size() == 0) return true;
  PyRef first = PyRef::NewRef(sequence);
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (!PyList_Check(first.get()) && !PyTuple_Check(first.get()))
      return axis == 0;
    NDBRIDGE_ASSIGN_OR_RETURN(first,
                              Checked(PySequence_GetItem(first.get(), 0)));
  }
  return PyArray_IsPythonNumber(first.get()) &&
         !PyArray_IsScalar(first.get(), Generic);
}

// The first finite element of a dense `view` whose size is over `limit`.
template <class T>
std::optional<double> FirstBeyond(double limit, const TensorView& view) {
  for (const T element :
       absl::MakeConstSpan(static_cast<const T*>(view.data), view.size())) {
    const auto value = static_cast<double>(element);
    if (std::abs(value) > limit && std::isfinite(value)) return value;
  }
  return std::nullopt;
}

absl::StatusOr<Values> ValuesOf(KernelOperand& operand) {
  PyObject* argument = operand.argument;
  const TensorView& view = operand.tensor().view();
  Values values = {view.dtype, operand.source.facts.guessed_dtype,
                   view.rank() == 0 ? HeldIn::kRankZeroArray : HeldIn::kArray};
  if (IsExactArray(argument)) return values;
  if (values.guessed) {
    NDBRIDGE_ASSIGN_OR_RETURN(const bool numbers,
                              BeginsWithNumber(argument, view));
    if (numbers)
      values.held = view.rank() == 0 ? HeldIn::kNumber : HeldIn::kList;
  } else if (PyArray_IsScalar(argument, Generic)) {
    values.held = HeldIn::kNumpyScalar;
  } else if (KnownExchangeTable(Py_TYPE(argument)).torch == nullptr &&
             IsJaxType(Py_TYPE(argument))) {
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef weak,
                              Attribute(argument, "weak_type"));
    if (weak.get() == Py_True) values.held = HeldIn::kWeakArray;
  }
  return values;
}

// Python's numbers must not become infinite in a narrow float, unless the
// framework's own operations would make them so. Those round a lone number to
// the array's dtype, except in torch, which keeps it in float32.
absl::Status CheckNumbersFit(const TensorView& view, DType dtype,
                             PromotesAs framework) {
  if (!IsNarrowFloat(dtype)) return absl::OkStatus();
  const FloatFormat format = FormatOf(dtype);
  const double limit = DecodeFloat(format, format.largest);
  const std::optional<double> beyond =
      !view.HasOrder(Order::kC) || !ElementsAreAligned(view) ? std::nullopt
      : view.dtype == DType::kFloat64 ? FirstBeyond<double>(limit, view)
      : view.dtype == DType::kFloat32 ? FirstBeyond<float>(limit, view)
      : view.dtype == DType::kInt64   ? FirstBeyond<int64_t>(limit, view)
      : view.dtype == DType::kUInt64  ? FirstBeyond<uint64_t>(limit, view)
                                      : std::nullopt;
  if (!beyond.has_value()) return absl::OkStatus();
  if (view.rank() == 0 && framework != PromotesAs::kTorch)
    return absl::OkStatus();
  return OverflowError(*beyond, " is too large for ", Info(dtype).name,
                       ", in which this call runs");
}

}  // namespace

absl::StatusOr<Promotion> PromotionOf(PromotesAs framework) {
  Promotion promotion = {framework};
  if (framework == PromotesAs::kTorch) {
    NDBRIDGE_ASSIGN_OR_RETURN(promotion.default_float, TorchsDefaultFloat());
  } else if (framework == PromotesAs::kJax) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        const PyRef x64,
        Attribute(ImportAttribute("jax", "config"), "jax_enable_x64"));
    if (x64.get() != Py_True) promotion.default_float = DType::kFloat32;
  }
  return promotion;
}

absl::Status CheckConstant(PyObject* argument, DType dtype,
                           PromotesAs framework) {
  NDBRIDGE_ASSIGN_OR_RETURN(const Source source, OpenSource(argument, {}));
  if (!source.facts.guessed_dtype) return absl::OkStatus();
  NDBRIDGE_RETURN_IF_ERROR(UfuncOverrides().CheckItems(argument));
  return CheckNumbersFit(source.held.tensor.view(), dtype, framework);
}

absl::Status ChooseOperandDTypes(absl::Span<const KernelParameter> parameters,
                                 absl::Span<KernelOperand> operands,
                                 PyObject* like, DType* dtypes) {
  std::optional<Values> given[kMaxOperands];
  bool promotes = false;
  for (size_t i = 0; i < operands.size(); ++i) {
    promotes = promotes || parameters[i].common_dtype;
    if (operands[i].argument == nullptr) continue;
    const absl::StatusOr<Values> values = ValuesOf(operands[i]);
    if (!values.ok()) return BlameArgument(parameters[i], values.status());
    given[i] = *values;
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      const Promotion promotion,
      PromotionOf(promotes ? FrameworkOf(like) : PromotesAs::kNumpy));
  NDBRIDGE_RETURN_IF_ERROR(
      ChooseDTypes(parameters, {given, operands.size()}, promotion, dtypes));
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!given[i].value_or(Values()).guessed || !IsNarrowFloat(dtypes[i]))
      continue;
    const absl::Status fits = CheckNumbersFit(operands[i].tensor().view(),
                                              dtypes[i], FrameworkOf(like));
    if (!fits.ok()) return BlameArgument(parameters[i], fits);
  }
  return absl::OkStatus();
}

}  // namespace ndbridge::inline v1::internal
