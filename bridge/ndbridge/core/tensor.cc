#include "ndbridge/core/tensor.h"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/shared_memory.h"
#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/platform/internal/process.h"

namespace ndbridge::inline v1 {
namespace {

using internal::TensorAccess;

constinit std::atomic<const internal::AllocationTracer*> active_tracer =
    nullptr;

void FreeAllocation(internal::TensorRep* rep) {
  if (rep->tracing.load(std::memory_order_relaxed) ==
      internal::Tracing::kTraced) {
    active_tracer.load()->free_traced(rep);
  } else {
    internal::FreeRep(rep);
  }
}

// A dense tensor in one allocation, with `extra_bytes` after its elements.
absl::StatusOr<Tensor> AllocateDense(DType dtype, const Dims& shape,
                                     const AllocateOptions& options,
                                     size_t extra_bytes) {
  NDBRIDGE_RETURN_IF_ERROR(internal::CheckAlignment(options.alignment));
  int64_t strides[kMaxRank];
  NDBRIDGE_ASSIGN_OR_RETURN(TensorView view,
                            internal::DenseView(dtype, shape, options.order,
                                                options.packed, strides));
  const size_t alignment =
      std::max(options.alignment, internal::kDefaultAlignment);
  if (options.shared) {
    NDBRIDGE_ASSIGN_OR_RETURN(
        Tensor shared, internal::AllocateInSharedMemory(view, alignment));
    internal::ZeroPadding(shared.view());
    return shared;
  }
  size_t bytes = 0;
  Tensor tensor;
  if (!internal::AddOverflows(view.nbytes(), extra_bytes, &bytes) &&
      bytes <= PTRDIFF_MAX / 2) {
    tensor = internal::NewRep(bytes, alignment, view.rank());
  }
  if (!tensor) {
    return internal::MemoryError("cannot allocate ", view.nbytes(),
                                 " bytes for ", internal::Summary(view));
  }
  internal::TensorRep* rep = TensorAccess::Get(tensor);
  view.data = rep->tail(alignment);
  view.writable = dtype != DType::kString;
  internal::AdviseHugePages(rep->tail(alignment), bytes);
  internal::ZeroPadding(view);
  internal::StoreView(rep, view);
  internal::SetOwner(rep, FreeAllocation, /*may_block=*/false);
  rep->tracing.store(internal::Tracing::kNotYet, std::memory_order_relaxed);
  if (const auto* tracer = active_tracer.load()) tracer->allocated(rep, bytes);
  return tensor;
}

}  // namespace

void internal::SetAllocationTracer(const AllocationTracer* tracer) {
  active_tracer = tracer;
}

absl::StatusOr<Tensor> Tensor::Allocate(DType dtype, const Dims& shape,
                                        const AllocateOptions& options) {
  if (dtype == DType::kString) {
    return internal::TypeError(
        "a string tensor cannot be allocated without its values");
  }
  return internal::CatchNoMemory(
      [&] { return AllocateDense(dtype, shape, options, 0); });
}

absl::StatusOr<Tensor> Tensor::FromStrings(
    absl::Span<const std::string_view> values, const Dims& shape) {
  return internal::CatchNoMemory(
      [&] { return internal::AllocateStrings(values, shape, {}); });
}

absl::StatusOr<Tensor> internal::AllocateStrings(
    absl::Span<const std::string_view> values, const Dims& shape,
    const AllocateOptions& options) {
  size_t text_bytes = 0;
  for (std::string_view value : values) text_bytes += value.size();
  NDBRIDGE_ASSIGN_OR_RETURN(
      Tensor tensor, AllocateDense(DType::kString, shape, options, text_bytes));
  const TensorView& view = tensor.view();
  if (static_cast<size_t>(view.size()) != values.size()) {
    return ValueError(values.size(), " strings do not fill shape ",
                      FormatDims(view.shape));
  }
  auto* cell = static_cast<std::string_view*>(view.data);
  char* text = reinterpret_cast<char*>(cell + values.size());
  for (std::string_view value : values) {
    new (cell++) std::string_view(text, value.size());
    text = std::copy(value.begin(), value.end(), text);
  }
  return tensor;
}

bool Tensor::shared() const {
  return rep_ != nullptr && internal::IsShared(rep_->view);
}

absl::Status Tensor::Wait() const {
  if (rep_ == nullptr) return internal::NullTensorError();
  if (rep_->ready == nullptr) return absl::OkStatus();
  return internal::CatchNoMemory([&] { return rep_->ready->Wait(); });
}

Lease Tensor::Detach() && {
  return {std::exchange(rep_, nullptr), [](void* context) {
            const Tensor dropped(static_cast<internal::TensorRep*>(context));
          }};
}

}  // namespace ndbridge::inline v1
