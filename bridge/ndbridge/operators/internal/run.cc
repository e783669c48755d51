// Checking a call of an operator, and converting its arguments.

#include "ndbridge/operators/internal/run.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_replace.h"
#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/convert/internal/copy.h"
#include "ndbridge/convert/internal/plan.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/operators/internal/arguments.h"

namespace ndbridge::inline v1::internal {
namespace {

// Whether `view` can be used as it is.
bool Suits(const KernelParameter& own, DType dtype, const TensorView& view) {
  if (view.dtype != dtype) return false;
  return Meets(view, own.require) ||
         (own.items && Meets(view, RequireAs(own, dtype, view)));
}

// Whether Suits looks at no more of the memory than its elements' alignment.
bool TakesAnyMemory(const KernelParameter& own, DType dtype) {
  return dtype != DType::kBool && !own.require.shared &&
         own.require.alignment == 0;
}

// The error for an argument on a device for which `op` has no function.
absl::Status NoFunctionFor(const Operator& op, const std::string& device) {
  return ValueError("it is on ", device, ", and the operator ", op.key,
                    op.on_cuda != nullptr ? " runs only on the CPU and on CUDA"
                                          : " runs only on the CPU");
}

class ViewCall {
 public:
  ViewCall(const Operator& op, const ndb_scalar* scalars,
           const RunOptions& options)
      : op_(op),
        parameters_(op.signature.parameters),
        inputs_(op.signature.inputs),
        scalars_(scalars),
        options_(options),
        shapes_(op.signature, scalars) {}

  // `views` has the inputs, and perhaps the outputs.
  absl::Status Match(absl::Span<const TensorView> views,
                     const Promotion& promotion) {
    device_ = views[0].device.host_readable() ? Device{} : views[0].device;
    for (size_t i = 0; i < views.size(); ++i) {
      views_[i] = &views[i];
      NDBRIDGE_RETURN_IF_ERROR(CheckDevice(i));
      NDBRIDGE_RETURN_IF_ERROR(i < inputs_ ? shapes_.Match(i, views[i].shape)
                                           : MatchOutput(i));
    }
    if (KeepsDTypes(views)) return absl::OkStatus();
    absl::InlinedVector<std::optional<Values>, kMaxOperands> given(
        parameters_.size());
    const auto outputs = parameters_.subspan(inputs_, views.size() - inputs_);
    for (size_t i = 0; i < views.size(); ++i) {
      // An output that is given decides the dtype of the inputs that share it.
      const auto shares = [&](auto& output) {
        return parameters_[i].SharesDType(output);
      };
      if (i < inputs_ && std::ranges::any_of(outputs, shares)) continue;
      given[i] = {
          views[i].dtype, false,
          views[i].rank() == 0 ? HeldIn::kRankZeroArray : HeldIn::kArray};
    }
    return ChooseDTypes(parameters_, absl::MakeSpan(given), promotion, dtypes_);
  }

  absl::Status MakeOutputs(OutputMaker make) {
    for (size_t i = inputs_; i < parameters_.size(); ++i) {
      NDBRIDGE_RETURN_IF_ERROR(shapes_.CheckLengthsAreGiven(i));
      CallShapes::Room room;
      const absl::Span<const int64_t> shape = ShapeOfOutput(i, room);
      NDBRIDGE_RETURN_IF_ERROR(CheckShape(dtypes_[i], shape));
      NDBRIDGE_ASSIGN_OR_RETURN(made_.emplace_back(),
                                make(i, dtypes_[i], shape));
      views_[i] = &made_.back();
    }
    return absl::OkStatus();
  }

  absl::Status Run() {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (!Suits(parameters_[i], dtypes_[i], *views_[i]))
        return ConvertAndRun(i);
    }
    return RunAsItIs();
  }

  absl::StatusOr<bool> RunPlanned(FunctionArguments& kept) {
    bool repeatable = !OnGpu() && ArrangeSmallCall(op_, views_, kept);
    for (size_t i = 0; repeatable && i < parameters_.size(); ++i) {
      repeatable = TakesAnyMemory(parameters_[i], dtypes_[i]) &&
                   Suits(parameters_[i], dtypes_[i], *views_[i]);
    }
    NDBRIDGE_RETURN_IF_ERROR(
        repeatable ? kept.CallWith(op_, op_.on_cpu, scalars_) : Run());
    return repeatable;
  }

 private:
  bool OnGpu() const { return device_ != Device{}; }

  absl::Status CheckDevice(size_t i) const {
    const Device device = views_[i]->device;
    if (OnGpu() ? device == device_ && device.type == DeviceType::kCuda &&
                      op_.on_cuda != nullptr
                : device.host_readable()) {
      return absl::OkStatus();
    }
    return InArgument(
        parameters_[i].name,
        device.host_readable() || (i != 0 && op_.on_cuda != nullptr)
            ? ValueError("it is on ", DeviceName(device), ", but '",
                         parameters_[0].name, "' is on ",
                         DeviceName(views_[0]->device))
            : NoFunctionFor(op_, DeviceName(device)));
  }

  absl::Span<const int64_t> ShapeOfOutput(size_t i,
                                          CallShapes::Room& room) const {
    const KernelParameter& own = parameters_[i];
    const absl::Span<const int64_t> shape =
        shapes_.OutputShape(i, views_[own.like]->shape, room);
    if (!OnGpu() || !own.summed) return shape;
    const Dims item = shape.last(ItemRank(op_, i, shape.size()));
    const size_t rank = shapes_.batch().size();
    std::ranges::copy(item.span(),
                      std::ranges::copy(shapes_.batch(), room).out);
    return absl::MakeConstSpan(room, rank + item.span().size());
  }

  absl::Status MatchOutput(size_t i) {
    CallShapes::Room room;
    const absl::Span<const int64_t> wanted = ShapeOfOutput(i, room);
    if (views_[i]->shape == wanted) return absl::OkStatus();
    return ValueError("argument '", parameters_[i].name, "' has shape ",
                      FormatDims(views_[i]->shape),
                      ", but the inputs make that ", FormatDims(wanted));
  }

  // The usual case, in which no dtype has to be chosen.
  bool KeepsDTypes(absl::Span<const TensorView> views) {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const KernelParameter& own = parameters_[i];
      size_t leader = 0;
      while (!own.SharesDType(parameters_[leader])) ++leader;
      if (own.require.dtype.has_value()) {
        dtypes_[i] = *own.require.dtype;
      } else if (leader != i) {
        dtypes_[i] = dtypes_[leader];
      } else if (i < views.size() &&
                 own.require.dtypes.contains(views[i].dtype)) {
        dtypes_[i] = views[i].dtype;
      } else {
        return false;
      }
      if (i < views.size() && views[i].dtype != dtypes_[i]) return false;
    }
    return true;
  }

  absl::Status RunAsItIs() const {
    return OnGpu() ? RunOnGpu(op_, views_, scalars_, options_.stream)
                   : RunMatched(op_, views_, scalars_, options_);
  }

  // An array that the function can use in place of the one at `i`.
  absl::StatusOr<Tensor> StandInFor(size_t i) const {
    const KernelParameter& own = parameters_[i];
    const TensorView& view = *views_[i];
    Require require = RequireAs(own, dtypes_[i], view);
    if (OnGpu()) {
      require.copy = Copy::kNever;
    } else if (own.output) {
      if (view.dtype != dtypes_[i] || !view.writable) {
        return TypeError("it must be a writable array of ",
                         Info(dtypes_[i]).name);
      }
      require.copy = Copy::kAlways;
    }
    NDBRIDGE_ASSIGN_OR_RETURN(const Tensor borrowed, WrapView(0, view));
    return ConformSource(borrowed, require, {}, options_.waiter);
  }

  NDBRIDGE_NOINLINE absl::Status ConvertAndRun(size_t first) {
    Tensor copies[kMaxOperands];
    const TensorView* given[kMaxOperands];
    for (size_t i = first; i < parameters_.size(); ++i) {
      if (Suits(parameters_[i], dtypes_[i], *views_[i])) continue;
      absl::StatusOr<Tensor> copy = StandInFor(i);
      if (!copy.ok()) return InArgument(parameters_[i].name, copy.status());
      copies[i] = *std::move(copy);
      given[i] = std::exchange(views_[i], &copies[i].view());
    }
    NDBRIDGE_RETURN_IF_ERROR(RunAsItIs());
    for (size_t i = inputs_; i < parameters_.size(); ++i) {
      if (!copies[i] || OnGpu()) continue;
      NDBRIDGE_RETURN_IF_ERROR(
          CopyIntoView(*given[i], *views_[i], {}, options_.waiter));
    }
    return absl::OkStatus();
  }

  const Operator& op_;
  absl::Span<const KernelParameter> parameters_;
  size_t inputs_;
  const ndb_scalar* scalars_;
  const RunOptions& options_;
  CallShapes shapes_;
  Device device_;
  const TensorView* views_[kMaxOperands];
  DType dtypes_[kMaxOperands];
  absl::InlinedVector<TensorView, kMaxOperands> made_;
};

bool IsEmptyList(const TracedInput& input) {
  return input.values.guessed && !input.shape.empty() &&
         input.shape.back() == 0;
}

// Fails as converting such an input would.
absl::Status CheckConvertible(const KernelParameter& own, DType dtype,
                              const TracedInput& input) {
  const Values& values = input.values;
  const absl::Span<const int64_t> fixed = own.require.shape.has_value()
                                              ? own.require.shape->span()
                                              : absl::Span<const int64_t>();
  const size_t rank =
      input.has_rank ? input.shape.size()
                     : std::max({fixed.size(), own.required,
                                 static_cast<size_t>(own.require.min_rank)});
  int64_t lengths[kMaxRank];
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t given = input.has_rank ? input.shape[axis] : -1;
    const bool is_fixed = axis < fixed.size() && fixed[axis] >= 0;
    lengths[axis] = given >= 0 ? given : is_fixed ? fixed[axis] : 1;
  }
  const Dims known = absl::MakeConstSpan(lengths, rank);
  int64_t strides[kMaxRank];
  NDBRIDGE_ASSIGN_OR_RETURN(
      const TensorView view,
      DenseView(values.dtype, known, Order::kC, false, strides));
  Require require = RequireAs(own, dtype, view);
  require.copy = Copy::kAlways;
  absl::Status status = MakePlan(view, nullptr, require).status();
  if (status.ok()) return status;
  // The error must not show the lengths that were made up.
  const std::string shown =
      input.has_rank ? " of shape " + FormatSymbolic(input.shape) : "";
  return WithMessage(
      status,
      absl::StrReplaceAll(status.message(),
                          {{" of shape " + FormatDims(view.shape), shown}}));
}

}  // namespace

absl::Status PlanCall(const Operator& op, absl::Span<const TracedInput> inputs,
                      const ndb_scalar* scalars, const Promotion& promotion,
                      CallPlan& plan) {
  const absl::Span<const KernelParameter> all = op.signature.parameters;
  CallShapes shapes(op.signature, scalars);
  std::optional<Values> given[kMaxOperands];
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].shape.size() > kMaxRank) {
      return InArgument(all[i].name,
                        ValueError("it has more than ", kMaxRank, " axes"));
    }
    plan.shapes[i] = inputs[i].shape;
    given[i] = inputs[i].values;
    if (inputs[i].has_rank && !IsEmptyList(inputs[i]))
      NDBRIDGE_RETURN_IF_ERROR(shapes.Match(i, inputs[i].shape));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!IsEmptyList(inputs[i])) continue;
    plan.shapes[i] = shapes.CompleteEmpty(i, inputs[i].shape);
    NDBRIDGE_RETURN_IF_ERROR(shapes.Match(i, plan.shapes[i].span()));
    // It fits any dtype.
    if (const DTypeSet set = all[i].dtypes();
        !set.empty() && !ChooseDType(set, {inputs[i].values})) {
      given[i] = Values{ChooseDType(set, {}).value_or(DType::kBool),
                        /*guessed=*/true, HeldIn::kList};
    }
  }
  NDBRIDGE_RETURN_IF_ERROR(
      ChooseDTypes(all, {given, all.size()}, promotion, plan.dtypes));
  for (size_t i = 0; i < inputs.size(); ++i) {
    TracedInput input = inputs[i];
    input.shape = plan.shapes[i].span();
    input.values = given[i].value_or(input.values);  // It may now be guessed.
    const absl::Status status = CheckConvertible(all[i], plan.dtypes[i], input);
    if (!status.ok()) return InArgument(all[i].name, status);
  }
  if (!std::ranges::all_of(inputs, &TracedInput::has_rank))
    return absl::OkStatus();
  for (size_t i = inputs.size(); i < all.size(); ++i) {
    NDBRIDGE_RETURN_IF_ERROR(shapes.CheckLengthsAreGiven(i));
    CallShapes::Room room;
    plan.shapes[i] =
        shapes.OutputShape(i, plan.shapes[all[i].like].span(), room);
  }
  return absl::OkStatus();
}

absl::Status RunOperator(const Operator& op, absl::Span<const TensorView> views,
                         const ndb_scalar* scalars, const RunOptions& options) {
  ViewCall call(op, scalars, options);
  NDBRIDGE_RETURN_IF_ERROR(call.Match(views, Promotion()));
  return call.Run();
}

absl::StatusOr<bool> RunPlanned(const Operator& op,
                                absl::Span<const TensorView> views,
                                const ndb_scalar* scalars,
                                FunctionArguments& kept) {
  const RunOptions options;
  ViewCall call(op, scalars, options);
  NDBRIDGE_RETURN_IF_ERROR(call.Match(views, Promotion()));
  return call.RunPlanned(kept);
}

absl::Status RunOperator(const Operator& op,
                         absl::Span<const TensorView> inputs,
                         const ndb_scalar* scalars, const Promotion& promotion,
                         OutputMaker make, const RunOptions& options) {
  ViewCall call(op, scalars, options);
  NDBRIDGE_RETURN_IF_ERROR(call.Match(inputs, promotion));
  NDBRIDGE_RETURN_IF_ERROR(call.MakeOutputs(make));
  return call.Run();
}

}  // namespace ndbridge::inline v1::internal
