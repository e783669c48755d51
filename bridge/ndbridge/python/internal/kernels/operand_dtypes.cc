#include "ndbridge/python/internal/kernels/operand_dtypes.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/exchange_types.h"
#include "ndbridge/python/internal/frameworks/frameworks.h"
#include "ndbridge/python/internal/frameworks/torch/tracers.h"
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

absl::StatusOr<Promotion> PromotionLike(PyObject* like) {
  if (like == nullptr || PyArray_Check(like)) return Promotion();
  if (BelongsToTorch(like)) {
    NDBRIDGE_ASSIGN_OR_RETURN(const DType real, TorchsDefaultFloat());
    return Promotion{PromotesAs::kTorch, real};
  }
  if (IsTensorFlowType(Py_TYPE(like)))
    return Promotion{PromotesAs::kTensorFlow};
  if (!IsJaxType(Py_TYPE(like))) return Promotion();
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef x64,
      Attribute(ImportAttribute("jax", "config"), "jax_enable_x64"));
  return Promotion{PromotesAs::kJax,
                   x64.get() == Py_True ? DType::kFloat64 : DType::kFloat32};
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

}  // namespace

absl::Status OperandDTypes::Choose(size_t i) {
  const KernelParameter& own = parameters_[i];
  size_t leader = 0;
  while (!own.SharesDType(parameters_[leader])) ++leader;
  const bool given = operands_[i].argument != nullptr;
  if (own.require.dtype.has_value()) {
    dtypes_[i] = *own.require.dtype;
  } else if (leader != i) {
    dtypes_[i] = dtypes_[leader];
  } else if (!own.require.dtypes.empty()) {
    NDBRIDGE_ASSIGN_OR_RETURN(dtypes_[i], ChooseFromSet(i));
  } else if (given || i != 0) {
    dtypes_[i] = given ? operands_[i].tensor().view().dtype : dtypes_[0];
  } else {
    return ValueError("nothing gives its dtype");
  }
  return given && operands_[i].source.facts.guessed_dtype &&
                 IsNarrowFloat(dtypes_[i])
             ? CheckNumbersFit(i)
             : absl::OkStatus();
}

absl::StatusOr<DType> OperandDTypes::ChooseFromSet(size_t i) {
  const KernelParameter& own = parameters_[i];
  const DTypeSet set = own.require.dtypes;
  // An array that shares its dtype with no other is converted as any import.
  Promotion promotion;
  if (own.common_dtype) {
    NDBRIDGE_ASSIGN_OR_RETURN(promotion, FrameworksPromotion());
  }
  absl::InlinedVector<Values, kMaxOperands> read;
  absl::InlinedVector<Values, kMaxOperands + 1> to_hold;
  for (size_t k = i; k < operands_.size(); ++k) {
    const KernelParameter& other = parameters_[k];
    if (!own.SharesDType(other) || operands_[k].argument == nullptr) continue;
    NDBRIDGE_ASSIGN_OR_RETURN(Values values, ValuesOf(k));
    // Its integers may go to an unsigned type, if their values fit.
    if (IsWeak(values.held, promotion) && !other.require.writable)
      values.guessed = operands_[k].source.facts.guessed_dtype = true;
    if (!other.output) read.push_back(values);
    if (other.require.writable && set.contains(values.dtype))
      to_hold.push_back({values.dtype});
  }
  const auto is_integer = [](const Values& values) {
    const DTypeKind kind = Info(values.dtype).kind;
    return kind == DTypeKind::kSigned || kind == DTypeKind::kUnsigned;
  };
  // Python's integers are checked one by one, so they need no wider type.
  if (!to_hold.empty() && is_integer(to_hold[0])) {
    for (Values& values : read) {
      if (values.guessed && is_integer(values)) values = to_hold[0];
    }
  }
  if (read.empty() && to_hold.empty() && i != 0) read.push_back({dtypes_[0]});
  if (const std::optional<DType> promoted =
          read.empty() ? std::nullopt : PromoteInto(set, promotion, read)) {
    to_hold.push_back({*promoted});
  }
  std::optional<DType> chosen = ChooseDType(set, to_hold);
  if (!chosen.has_value()) chosen = ChooseDType(set, {});
  return chosen.value_or(DType::kBool);
}

absl::StatusOr<Values> OperandDTypes::ValuesOf(size_t i) {
  PyObject* argument = operands_[i].argument;
  const TensorView& view = operands_[i].tensor().view();
  Values values = {view.dtype, operands_[i].source.facts.guessed_dtype,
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
absl::Status OperandDTypes::CheckNumbersFit(size_t i) {
  const TensorView& view = operands_[i].tensor().view();
  const FloatFormat format = FormatOf(dtypes_[i]);
  const double limit = DecodeFloat(format, format.largest);
  const std::optional<double> beyond =
      !view.HasOrder(Order::kC) || !ElementsAreAligned(view) ? std::nullopt
      : view.dtype == DType::kFloat64 ? FirstBeyond<double>(limit, view)
      : view.dtype == DType::kFloat32 ? FirstBeyond<float>(limit, view)
      : view.dtype == DType::kInt64   ? FirstBeyond<int64_t>(limit, view)
      : view.dtype == DType::kUInt64  ? FirstBeyond<uint64_t>(limit, view)
                                      : std::nullopt;
  if (!beyond.has_value()) return absl::OkStatus();
  NDBRIDGE_ASSIGN_OR_RETURN(const Promotion promotion, FrameworksPromotion());
  if (view.rank() == 0 && promotion.framework != PromotesAs::kTorch)
    return absl::OkStatus();
  return OverflowError(*beyond, " is too large for ", Info(dtypes_[i]).name,
                       ", in which this call runs");
}

absl::StatusOr<Promotion> OperandDTypes::FrameworksPromotion() {
  if (!promotion_.has_value()) {
    NDBRIDGE_ASSIGN_OR_RETURN(promotion_, PromotionLike(like_));
  }
  return promotion_.value_or(Promotion());
}

}  // namespace ndbridge::inline v1::internal
