#include "ndbridge/python/internal/kernels/plain_call.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "ndbridge/convert/internal/plan.h"
#include "ndbridge/convert/internal/runs.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/overlap.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/exchange_types.h"
#include "ndbridge/python/internal/frameworks/torch/import.h"
#include "ndbridge/python/internal/frameworks/torch/tracers.h"
#include "ndbridge/python/internal/kernels/results.h"
#include "ndbridge/python/internal/numpy/new_array.h"

namespace ndbridge::inline v1::internal {
namespace {

absl::Span<const int64_t> ShapeOfOpened(const ndb_operand& operand) {
  return reinterpret_cast<TensorRep*>(operand.tensor)->view.shape;
}

// Whether `status` is OK. The full path finds an ordinary error again, but it
// would not find an interrupt, so that is raised.
bool GoesOn(const absl::Status& status) {
  if (status.ok()) [[likely]]
    return true;
  if (!IsOrdinaryError(status)) Raise(status);
  return false;
}

}  // namespace

PlainCalls::PlainCalls(const KernelSignature& signature)
    : signature_(signature) {
  const auto& all = signature.parameters;
  std::vector<Parameter> parameters;
  for (const KernelParameter& own : all) {
    const Require& require = own.require;
    const size_t leader =
        std::ranges::find_if(
            all, [&](auto& other) { return own.SharesDType(other); }) -
        all.begin();
    ArrayNeeds needs = NeedsOf(require);
    // An input that is written, or a limit on the shape, takes the full path.
    if (require.writable != own.output || needs.dtypes == 0 ||
        needs.min_rank != 0 || std::cmp_not_equal(needs.max_rank, kMaxRank) ||
        (own.output &&
         (inputs_ == 0 ||
          !NumpyCanAllocate(require.dtype.value_or(DType::kBool)) ||
          require.alignment > alignof(std::max_align_t) ||
          (!require.dtype.has_value() && all[leader].output)))) {
      return;
    }
    // A kernel may read any input as `bool`, as if it had named that dtype.
    if (!own.output) needs.dtypes &= (uint64_t{1} << kDTypeCount) - 1;
    parameters.push_back({needs, require.dtype, leader});
    inputs_ += own.output ? 0 : 1;
  }
  parameters_ = std::move(parameters);
}

NDBRIDGE_NOINLINE bool PlainCalls::MatchOutput(size_t index,
                                               const ndb_operand* operands,
                                               const CallShapes& shapes,
                                               const DType* dtypes) const {
  PyObject* array = operands[index].argument;
  DType dtype{};
  if (!IsExactArray(array) || !IsPlainArray(array, dtype) ||
      dtype != dtypes[index] ||
      !PlainArrayMeets(array, dtype, parameters_[index].needs)) {
    return false;
  }
  CallShapes::Room room;
  const TensorView view = ViewOfArray(array, dtype);
  if (!PyArray_ISONESEGMENT(AsArray(array)) ||
      view.shape !=
          shapes.OutputShape(
              index,
              ShapeOf(AsArray(
                  operands[signature_.parameters[index].like].argument)),
              room)) {
    return false;
  }
  // The arguments before it are plain arrays, or left out.
  const Extent own = ExtentOf(view);
  for (size_t i = 0; i < index; ++i) {
    if (!IsGiven(operands[i])) continue;
    const Extent other = ExtentOf(ViewOfArray(operands[i].argument, dtypes[i]));
    if (Intersect(own, other)) return false;
  }
  return true;
}

NDBRIDGE_INLINE bool PlainCalls::Match(const ndb_operand* operands,
                                       CallShapes& shapes,
                                       DType* dtypes) const {
  for (size_t i = 0; i < inputs_; ++i) {
    const auto& [needs, named, leader] = parameters_[i];
    PyObject* array = operands[i].argument;
    if (!IsExactArray(array) || !IsPlainArray(array, dtypes[i]) ||
        !PlainArrayMeets(array, dtypes[i], needs) ||
        dtypes[i] != dtypes[leader] ||
        !shapes.Match(i, ShapeOf(AsArray(array))).ok()) {
      return false;
    }
  }
  for (size_t i = inputs_; i < parameters_.size(); ++i) {
    const auto& [needs, named, leader] = parameters_[i];
    dtypes[i] = named.value_or(dtypes[leader]);
    if (IsGiven(operands[i]) ? !MatchOutput(i, operands, shapes, dtypes)
                             : KnownDescriptor(dtypes[i]) == nullptr) {
      return false;
    }
  }
  return !shapes.broadcasts();
}

Tensor PlainCalls::OpenInTorch(size_t index, PyObject* argument,
                               CallShapes& shapes, DType* dtypes) const {
  if (argument == nullptr) return {};
  const ExchangeTable table = KnownExchangeTable(Py_TYPE(argument));
  if (table.torch == nullptr || table.own_protocol) return {};
  if (index == 0) {
    const absl::StatusOr<bool> eager = TorchRecordsNothing();
    if (!GoesOn(eager.status()) || !*eager) return {};
  }
  LocalTensor held;
  if (!GoesOn(HoldTorchTensor(argument, *table.api, *table.torch, held)))
    return {};
  const auto& [needs, named, leader] = parameters_[index];
  const TensorView& view = held.tensor.view();
  dtypes[index] = view.dtype;
  const bool plain =
      view.device == Device{} && !Info(view.dtype).sub_byte() &&
      view.dtype == dtypes[leader] &&
      view.HasOrder(needs.order == Order::kF ? Order::kF : Order::kC) &&
      Meets(view, signature_.parameters[index].require) &&
      shapes.Match(index, view.shape).ok() && !shapes.broadcasts() &&
      (view.dtype != DType::kBool || named.has_value() ||
       EnsureValidBooleans(view, false));
  return plain ? std::move(held.tensor) : Tensor();
}

Tensor PlainCalls::MakeInTorch(size_t index, ndb_operand* operands,
                               const CallShapes& shapes,
                               const DType* dtypes) const {
  ndb_operand& operand = operands[index];
  if (IsGiven(operand)) return {};
  const auto& [needs, named, leader] = parameters_[index];
  const DType dtype = named.value_or(dtypes[leader]);
  CallShapes::Room room;
  const absl::Span<const int64_t> shape = shapes.OutputShape(
      index, ShapeOfOpened(operands[signature_.parameters[index].like]), room);
  if (!CheckShape(dtype, shape).ok()) return {};
  PyRef made;
  Tensor tensor =
      AllocateInTorch(*KnownExchangeTable(Py_TYPE(operands[0].argument)).torch,
                      dtype, shape, needs.order, made);
  operand.reserved = made.release();
  return tensor;
}

NDBRIDGE_NOINLINE bool PlainCalls::BeginInTorch(
    ndb_operand* operands, const ndb_scalar* scalars) const {
  CallShapes shapes(signature_, scalars);
  DType dtypes[kMaxOperands];
  for (size_t i = 0; i < parameters_.size(); ++i) {
    operands[i].reserved = nullptr;
    Tensor tensor = i < inputs_
                        ? OpenInTorch(i, operands[i].argument, shapes, dtypes)
                        : MakeInTorch(i, operands, shapes, dtypes);
    if (!tensor) {
      ReleaseOperands({operands, i});
      return false;
    }
    operands[i].tensor =
        reinterpret_cast<ndb_tensor*>(TensorAccess::Take(tensor));
    operands[i].batch_rank =
        signature_.parameters[i].batched ? std::ssize(shapes.batch()) : 0;
  }
  return true;
}

NDBRIDGE_FLATTEN bool PlainCalls::Begin(ndb_operand* operands,
                                        const ndb_scalar* scalars) const {
  CallShapes shapes(signature_, scalars);
  DType dtypes[kMaxOperands];
  const size_t count = parameters_.size();
  if (count == 0) return false;
  if (!Match(operands, shapes, dtypes)) {
    return !IsExactArray(operands[0].argument) &&
           BeginInTorch(operands, scalars);
  }
  // The inputs come first, and are wrapped before Python code can change them.
  size_t done = 0;
  for (; done < count; ++done) {
    const KernelParameter& own = signature_.parameters[done];
    ndb_operand& operand = operands[done];
    PyObject* array = operand.argument;
    operand.reserved = nullptr;
    operand.batch_rank = own.batched ? std::ssize(shapes.batch()) : 0;
    if (own.output && !IsGiven(operand)) {
      CallShapes::Room room;
      const absl::Span<const int64_t> shape =
          shapes.OutputShape(done, ShapeOfOpened(operands[own.like]), room);
      // NumPy refuses a length that no argument gives, since that is negative.
      static_assert(CallShapes::kAbsent < 0);
      operand.reserved = array =
          NewArray(KnownDescriptor(dtypes[done]), shape, own.require.order);
      if (array == nullptr) break;
    }
    Tensor tensor = WrapArray(array, ViewOfArray(array, dtypes[done]));
    if (!tensor) break;
    operand.tensor = reinterpret_cast<ndb_tensor*>(TensorAccess::Take(tensor));
  }
  if (done == count) [[likely]]
    return true;
  // NumPy has refused a shape, which the full path explains better.
  if (PyErr_ExceptionMatches(PyExc_ValueError) != 0) PyErr_Clear();
  Py_XDECREF(static_cast<PyObject*>(operands[done].reserved));
  ReleaseOperands({operands, done});
  return false;
}

}  // namespace ndbridge::inline v1::internal
