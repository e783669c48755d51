#include "ndbridge/core/internal/allocation.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>

#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/internal/validate.h"

namespace ndbridge::inline v1::internal {

constinit Counters counters = {};

namespace {

constinit std::atomic<void (*)(TensorRep*)> blocking_handler = nullptr;

void ReleaseBlocking(TensorRep* rep) {
  auto* handler = blocking_handler.load(std::memory_order_acquire);
  (handler != nullptr ? handler : rep->destroy)(rep);
}

}  // namespace

absl::Status CheckAlignment(size_t alignment) {
  if (IsValidAlignment(alignment)) {
    return absl::OkStatus();
  }
  return ValueError("alignment must be a power of two up to ", kMaxAlignment,
                    ", not ", alignment);
}

void FreeRep(TensorRep* rep) {
  rep->~TensorRep();
  std::free(rep);
  counters.live.fetch_sub(1, std::memory_order_relaxed);
}

void SetOwner(TensorRep* rep, void (*destroy)(TensorRep*), bool may_block) {
  rep->destroy = destroy;
  rep->release = may_block ? ReleaseBlocking : destroy;
  rep->kind = may_block ? OwnerKind::kBlocking : OwnerKind::kPlain;
}

void SetBlockingReleaseHandler(void (*handler)(TensorRep*)) {
  blocking_handler.store(handler, std::memory_order_release);
}

Tensor NewRep(size_t owner_size, size_t owner_alignment, size_t rank) {
  const size_t padding =
      owner_alignment > alignof(int64_t) ? owner_alignment : 0;
  TensorRep* rep = AllocateRep(rank, owner_size + padding);
  if (rep != nullptr) {
    SetOwner(rep, FreeRep, /*may_block=*/false);
    counters.live.fetch_add(1, std::memory_order_relaxed);
  }
  return TensorAccess::Adopt(rep);
}

absl::StatusOr<Tensor> FinishRep(Tensor fresh, const TensorSpec& spec) {
  return CatchNoMemory([&]() -> absl::StatusOr<Tensor> {
    NDBRIDGE_RETURN_IF_ERROR(CheckSpec(spec));
    TensorRep* rep = TensorAccess::Get(fresh);
    if (spec.shape.span().size() != rep->rank) {
      return ValueError(
          "Describe gave another rank after the tensor was moved");
    }
    int64_t dense_strides[kMaxRank];
    StoreView(rep, ViewOf(spec, dense_strides));
    rep->SetScale(spec.quantization);
    if (rep->quantization != nullptr && rep->quantization->dtype.has_value()) {
      auto own = std::make_shared<Quantization>(*spec.quantization);
      own->dtype.reset();
      rep->SetScale(std::move(own));
    }
    rep->ready = spec.ready;
    return fresh;
  });
}

TensorRep* AllocateAlias(size_t rank) {
  TensorRep* rep = AllocateOneWordRep(rank);
  if (rep != nullptr) counters.live.fetch_add(1, std::memory_order_relaxed);
  return rep;
}

absl::StatusOr<Tensor> Alias(const Tensor& parent, const TensorView& view) {
  TensorRep* rep = AllocateAlias(view.rank());
  if (rep == nullptr) return NoMemory();
  return MakeAlias(rep, parent, view);
}

absl::StatusOr<Tensor> ReadOnly(const Tensor& tensor) {
  if (!tensor.view().writable) return tensor;
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor alias, AliasOfAll(tensor));
  TensorAccess::Get(alias)->view.writable = false;
  return alias;
}

absl::StatusOr<Tensor> AliasOfAll(const Tensor& tensor) {
  const TensorRep& source = *TensorAccess::Get(tensor);
  NDBRIDGE_ASSIGN_OR_RETURN(Tensor alias, Alias(tensor, source.view));
  TensorRep* rep = TensorAccess::Get(alias);
  rep->handle_offset = source.handle_offset;
  rep->SetScale(source.quantization);
  rep->ready = source.ready;
  return alias;
}

absl::Status NotTheOwnerError() { return ValueError(kNotTheOwner); }

absl::Status NullTensorError() {
  return ValueError("the Tensor is null: default-constructed or moved from");
}

}  // namespace ndbridge::inline v1::internal
