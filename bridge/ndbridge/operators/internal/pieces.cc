#include "ndbridge/operators/internal/pieces.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/convert/internal/plan.h"
#include "ndbridge/convert/internal/runs.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/c_structs.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/operators/internal/arguments.h"
#include "ndbridge/operators/internal/sum.h"
#include "ndbridge/platform/internal/process.h"

namespace ndbridge::inline v1::internal {
namespace {

// The work of a call is the bytes that all its items span. Below this much, a
// call is over before another thread could use the GIL.
constexpr int64_t kWorkToWait = 64 << 10;
// Waking a thread costs about as much as this work.
constexpr double kWorkPerTask = 512 << 10;
constexpr int64_t kMaxTasks = 32;
// The terms of one piece should stay in the cache until they are added up.
constexpr int64_t kTermBytes = 128 << 10;
// Each task has totals of its own, and together they take at most this much.
constexpr int64_t kTotalsBytes = 32 << 20;

int64_t Product(absl::Span<const int64_t> lengths) {
  int64_t product = 1;
  for (const int64_t length : lengths) product *= length;
  return product;
}

class Pieces {
 public:
  Pieces(const Operator& op, const TensorView* const* views,
         const ndb_scalar* scalars)
      : op_(op),
        parameters_(op.signature.parameters),
        given_(views),
        scalars_(scalars) {}

  // Finds the batch, and how the function sees each array.
  absl::Status Broadcast(bool on_gpu, Waiter waiter) {
    CallShapes shapes(op_.signature, scalars_);
    for (size_t i = 0; i < op_.signature.inputs; ++i)
      NDBRIDGE_RETURN_IF_ERROR(shapes.Match(i, given_[i]->shape));
    batch_ = {lengths_, shapes.batch().size()};
    std::ranges::copy(shapes.batch(), lengths_);
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const KernelParameter& own = parameters_[i];
      whole_[i] = *given_[i];
      if (!Varies(i)) continue;
      const size_t rank = given_[i]->rank();
      const absl::Status status = BroadcastOne(
          i,
          on_gpu && own.summed ? rank - batch_.size() : ItemRank(op_, i, rank),
          on_gpu, waiter);
      if (!status.ok()) return InArgument(own.name, status);
    }
    return absl::OkStatus();
  }

  absl::Status RunWhole(Operator::Function function, uintptr_t stream) const {
    FunctionArguments arguments;
    for (size_t i = 0; i < parameters_.size(); ++i)
      arguments.Set(i, whole_[i], Varies(i) ? batch_.size() : 0);
    return arguments.CallWith(op_, function, scalars_, stream);
  }

  absl::Status Run(const RunOptions& options) {
    double work = 0;
    for (size_t i = 0; i < parameters_.size(); ++i) {
      work += static_cast<double>(whole_[i].nbytes()) *
              static_cast<double>(Varies(i) ? 1 : Product(batch_));
    }
    const auto tasks = static_cast<int64_t>(
        std::clamp<double>(work / kWorkPerTask, 1, kMaxTasks));
    const int threads = tasks > 1 && op_.divisible ? options.thread_count() : 1;
    return (work < kWorkToWait ? RunDirectly : options.waiter)([&] {
      // torch and XLA do not ask for these, and their outputs are mostly new.
      for (size_t i = op_.signature.inputs; i < parameters_.size(); ++i) {
        const TensorView& output = *given_[i];
        if (output.HasOrder(Order::kC))
          AdviseHugePages(static_cast<char*>(output.data), output.nbytes());
      }
      if (threads == 1 && sums_.empty()) return RunWhole(op_.on_cpu, 0);
      Divide(tasks);
      return RunTasks(threads, options);
    });
  }

 private:
  struct Summed {
    size_t index;
    Sum sum;
  };

  bool Varies(size_t i) const {
    return parameters_[i].batched || parameters_[i].summed;
  }

  absl::Status BroadcastOne(size_t i, size_t item_rank, bool on_gpu,
                            Waiter waiter) {
    const KernelParameter& own = parameters_[i];
    const TensorView& given = *given_[i];
    const size_t rank = batch_.size() + item_rank;
    const size_t added = rank - given.rank();
    int64_t* shape = dims_[i];
    int64_t* strides = dims_[i] + kMaxRank;
    if (rank > kMaxRank)
      return ValueError("it would have more than ", kMaxRank, " axes");
    bool repeats = false;
    for (size_t axis = 0; axis < rank; ++axis) {
      const int64_t length = axis < added ? 1 : given.shape[axis - added];
      shape[axis] = axis < batch_.size() ? batch_[axis] : length;
      repeats = repeats || shape[axis] != length;
      strides[axis] = axis < added || shape[axis] != length
                          ? 0
                          : given.byte_strides[axis - added];
    }
    TensorView& whole = whole_[i];
    whole.shape = {shape, rank};
    whole.byte_strides = {strides, rank};
    if (!repeats && added == 0 && !own.terms.has_value())
      return absl::OkStatus();
    NDBRIDGE_RETURN_IF_ERROR(CheckShape(whole.dtype, whole.shape));
    if (own.terms.has_value()) {
      if (const auto fits = MakePlan(whole, nullptr, *own.terms); !fits.ok()) {
        return WithContext(fits.status(),
                           "it is summed, so its type must fit the terms, "
                           "which have '...' before them");
      }
    }
    if (own.summed) {
      if (repeats) sums_.push_back({i, Sum(given, whole.shape, batch_.size())});
    } else if (!own.items && !Meets(whole, own.require)) {
      Require require = own.require;
      if (on_gpu) require.copy = Copy::kNever;
      NDBRIDGE_ASSIGN_OR_RETURN(const Tensor borrowed, WrapView(0, whole));
      NDBRIDGE_ASSIGN_OR_RETURN(copies_.emplace_back(),
                                ConformSource(borrowed, require, {}, waiter));
      whole = copies_.back().view();
    }
    return absl::OkStatus();
  }

  // A piece is `step_` positions along `axis_`, one along each axis before it,
  // and all of each axis after it. With sums, the pieces and tasks depend on
  // the shapes alone, and so does the order in which terms are added.
  void Divide(int64_t tasks) {
    const int64_t items = Product(batch_);
    int64_t most = op_.divisible ? items / tasks : items;
    for (const Summed& summed : sums_) {
      if (op_.divisible) {
        most = std::min(
            most, kTermBytes / std::max<int64_t>(summed.sum.item_bytes(), 1));
      }
      tasks = std::min(
          tasks, kTotalsBytes / std::max<int64_t>(summed.sum.total_bytes(), 1));
    }
    pieces_ = items == 0 ? 0 : 1;
    if (items > 1) {
      while (Product(batch_.subspan(axis_ + 1)) > std::max<int64_t>(most, 1))
        ++axis_;
      step_ = std::max<int64_t>(most / Product(batch_.subspan(axis_ + 1)), 1);
      steps_ = (batch_[axis_] + step_ - 1) / step_;
      pieces_ = Product(batch_.first(axis_)) * steps_;
    }
    tasks_ = std::clamp<int64_t>(std::min(tasks, pieces_), 1, kMaxTasks);
  }

  absl::Status RunTasks(int threads, const RunOptions& options) {
    for (Summed& summed : sums_) summed.sum.SetTasks(tasks_);
    absl::Status statuses[kMaxTasks];
    const auto run = [&](int64_t task) {
      statuses[task] = CatchNoMemory([&] { return RunTask(task); });
      if (!statuses[task].ok()) failed_ = true;
    };
    if (threads > 1 && tasks_ > 1) {
      // Each thread tends to stay in a part of its own, and so off the others'
      // pages.
      const int64_t parts = std::min<int64_t>(threads, tasks_);
      const int64_t length = (tasks_ + parts - 1) / parts;
      options.parallel_for(
          parts * length, static_cast<int>(parts), [&](int64_t turn) {
            const int64_t task = turn % parts * length + turn / parts;
            if (task < tasks_) run(task);
          });
    } else {
      for (int64_t task = 0; task < tasks_; ++task) run(task);
    }
    for (const absl::Status& status : statuses)
      NDBRIDGE_RETURN_IF_ERROR(status);
    for (Summed& summed : sums_) {
      if (absl::Status status = summed.sum.Finish(); !status.ok())
        return InArgument(parameters_[summed.index].name, status);
    }
    return absl::OkStatus();
  }

  absl::Status RunTask(int64_t task) {
    const int64_t items = pieces_ == 0 ? 0
                          : batch_.empty()
                              ? 1
                              : step_ * Product(batch_.subspan(axis_ + 1));
    Tensor terms[kMaxOperands];
    for (Summed& summed : sums_) {
      NDBRIDGE_ASSIGN_OR_RETURN(
          terms[summed.index],
          summed.sum.BeginTask(task, items,
                               parameters_[summed.index].require.alignment));
    }
    const int64_t end = pieces_ * (task + 1) / tasks_;
    for (int64_t piece = pieces_ * task / tasks_; piece < end && !failed_;
         ++piece)
      NDBRIDGE_RETURN_IF_ERROR(RunPiece(task, piece, terms));
    return absl::OkStatus();
  }

  absl::Status RunPiece(int64_t task, int64_t piece, const Tensor* terms) {
    int64_t first[kMaxRank];
    int64_t lengths[kMaxRank];
    for (size_t axis = batch_.size(); axis-- > 0;) {
      const int64_t count = axis > axis_    ? 1
                            : axis == axis_ ? steps_
                                            : batch_[axis];
      const int64_t step = axis > axis_    ? batch_[axis]
                           : axis == axis_ ? step_
                                           : 1;
      first[axis] = piece % count * step;
      lengths[axis] = std::min(step, batch_[axis] - first[axis]);
      piece /= count;
    }
    FunctionArguments arguments;
    int64_t dims[kMaxOperands][2 * kMaxRank];
    for (size_t i = 0; i < parameters_.size(); ++i) {
      TensorView view = ViewWithDimsAt(whole_[i], dims[i]);
      const size_t batch_rank = Varies(i) ? batch_.size() : 0;
      std::copy_n(lengths, batch_rank, dims[i]);
      if (terms[i]) {
        view.data = terms[i].view().data;
        FillDenseStrides(view.shape, Info(view.dtype).itemsize(),
                         parameters_[i].require.order, dims[i] + view.rank());
      } else if (view.size() != 0) {
        for (size_t axis = 0; axis < batch_rank; ++axis) {
          view.data = static_cast<char*>(view.data) +
                      first[axis] * view.byte_strides[axis];
        }
      }
      arguments.Set(i, view, batch_rank);
    }
    NDBRIDGE_RETURN_IF_ERROR(arguments.CallWith(op_, op_.on_cpu, scalars_));
    for (Summed& summed : sums_) {
      const absl::Status status =
          summed.sum.Add(task, first, ViewOfC(arguments.views[summed.index]));
      if (!status.ok())
        return InArgument(parameters_[summed.index].name, status);
    }
    return absl::OkStatus();
  }

  const Operator& op_;
  absl::Span<const KernelParameter> parameters_;
  const TensorView* const* given_;
  const ndb_scalar* scalars_;
  absl::Span<const int64_t> batch_;
  std::vector<Summed> sums_;
  std::vector<Tensor> copies_;  // Of inputs whose type cannot be broadcast.
  size_t axis_ = 0;
  int64_t step_ = 1;
  int64_t steps_ = 1;  // Along `axis_`.
  int64_t pieces_ = 1;
  int64_t tasks_ = 1;
  std::atomic<bool> failed_ = false;
  TensorView whole_[kMaxOperands];  // As the function sees it, over all "...".
  int64_t lengths_[kMaxRank];
  int64_t dims_[kMaxOperands][2 * kMaxRank];
};

NDBRIDGE_NOINLINE absl::Status RunInPieces(const Operator& op,
                                           const TensorView* const* views,
                                           const ndb_scalar* scalars,
                                           const RunOptions& options) {
  Pieces pieces(op, views, scalars);
  NDBRIDGE_RETURN_IF_ERROR(pieces.Broadcast(/*on_gpu=*/false, options.waiter));
  return pieces.Run(options);
}

}  // namespace

size_t ItemRank(const Operator& op, size_t i, size_t rank) {
  const KernelParameter& own = op.signature.parameters[i];
  const KernelParameter& model =
      own.gradient ? op.signature.parameters[own.like] : own;
  return model.batched ? model.dimensions.size() : rank;
}

bool ArrangeSmallCall(const Operator& op, const TensorView* const* views,
                      FunctionArguments& arguments) {
  const TensorView* first = nullptr;  // Of the arrays with "...".
  size_t batch_rank = 0;
  int64_t items = 1;
  uint64_t item_bytes = 0;  // No term is large enough to make it wrap.
  size_t i = 0;
  for (const KernelParameter& own : op.signature.parameters) {
    const TensorView& view = *views[i];
    const int64_t* shape = view.shape.data();
    size_t axis = 0;
    if (own.batched || own.summed) {
      const size_t rank = view.rank() - ItemRank(op, i, view.rank());
      if (first == nullptr) {
        first = &view;
        batch_rank = rank;
        items = Product({shape, rank});
      }
      if (rank != batch_rank || own.terms.has_value()) return false;
      for (; axis < rank; ++axis) {
        if (shape[axis] != first->shape[axis]) return false;
      }
    }
    arguments.Set(i++, view, axis);
    auto bytes = static_cast<int64_t>(Info(view.dtype).itemsize());
    for (; axis < view.rank(); ++axis) bytes *= shape[axis];
    item_bytes += std::min<uint64_t>(bytes, kWorkToWait);
  }
  return item_bytes * std::min(items, kWorkToWait) < kWorkToWait;
}

NDBRIDGE_FLATTEN absl::Status RunMatched(const Operator& op,
                                         const TensorView* const* views,
                                         const ndb_scalar* scalars,
                                         const RunOptions& options) {
  FunctionArguments arguments;
  return ArrangeSmallCall(op, views, arguments)
             ? arguments.CallWith(op, op.on_cpu, scalars)
             : RunInPieces(op, views, scalars, options);
}

absl::Status RunOnGpu(const Operator& op, const TensorView* const* views,
                      const ndb_scalar* scalars, uintptr_t stream) {
  Pieces pieces(op, views, scalars);
  NDBRIDGE_RETURN_IF_ERROR(pieces.Broadcast(/*on_gpu=*/true, RunDirectly));
  return pieces.RunWhole(op.on_cuda, stream);
}

}  // namespace ndbridge::inline v1::internal
