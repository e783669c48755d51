// Ways to make a Tensor that only the library needs.

#ifndef NDBRIDGE_CORE_INTERNAL_ALLOCATION_H_
#define NDBRIDGE_CORE_INTERNAL_ALLOCATION_H_

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/internal/descriptions.h"
#include "ndbridge/core/internal/tensor_rep.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/core/tensor_view.h"
#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1::internal {

inline constexpr size_t kDefaultAlignment = 64;
inline constexpr size_t kMaxAlignment = size_t{1} << 21;

// Accepts 0 and the powers of two up to kMaxAlignment.
inline bool IsValidAlignment(size_t alignment) {
  return (alignment & (alignment - 1)) == 0 && alignment <= kMaxAlignment;
}
absl::Status CheckAlignment(size_t alignment);

// For new, dense memory. No copy writes the padding of a record, which would
// otherwise show what the memory held before.
inline void ZeroPadding(const TensorView& view) {
  if (IsPadded(view.dtype)) [[unlikely]]
    std::memset(view.data, 0, view.nbytes());
}

inline TensorRep* ConstructRep(void* memory, size_t rank) {
  auto* rep = new (memory) TensorRep;
  rep->rank = static_cast<uint8_t>(rank);
  return rep;
}

// A TensorRep with `tail_bytes` after its strides, or null. The caller sets
// `release`, `destroy` and the view, and counts it as live.
inline TensorRep* AllocateRep(size_t rank, size_t tail_bytes) {
  void* memory =
      std::malloc(sizeof(TensorRep) + 2 * rank * sizeof(int64_t) + tail_bytes);
  return memory == nullptr ? nullptr : ConstructRep(memory, rank);
}

// Tensors with an owner of one word and at most this rank have one size, so
// that the Python layer can use one's allocation for another.
inline constexpr size_t kSmallRank = 4;

// AllocateRep for an owner of one word.
inline TensorRep* AllocateOneWordRep(size_t rank) {
  const size_t unused_axes = rank < kSmallRank ? kSmallRank - rank : 0;
  return AllocateRep(rank, sizeof(void*) + 2 * unused_axes * sizeof(int64_t));
}

// Writes the shape of `view` to `dims`, and then its strides.
NDBRIDGE_INLINE void CopyDims(const TensorView& view, int64_t* dims) {
  const size_t rank = view.rank();
  const int64_t* shape = view.shape.data();
  const int64_t* strides = view.byte_strides.data();
  for (size_t axis = 0; axis < rank; ++axis) {
    dims[axis] = shape[axis];
    dims[rank + axis] = strides[axis];
    // Ranks are small: a vectorized loop or a call to memcpy is slower.
    NDBRIDGE_KEEP_LOOP_SCALAR();
  }
}

// Makes `copy` the layout of `view`, with its shape and strides at `dims`,
// which has room for both. A view that was assigned whole would pass through
// the stack, and reading it back from there stalls the processor.
NDBRIDGE_INLINE void CopyLayout(const TensorView& view, int64_t* dims,
                                TensorView& copy) {
  const size_t rank = view.rank();
  CopyDims(view, dims);
  copy.data = view.data;
  copy.dtype = view.dtype;
  copy.writable = view.writable;
  copy.packed = view.packed;
  copy.device = view.device;
  copy.shape = {dims, rank};
  copy.byte_strides = {dims + rank, rank};
}

NDBRIDGE_INLINE TensorView ViewWithDimsAt(const TensorView& view,
                                          int64_t* dims) {
  TensorView copy;
  CopyLayout(view, dims, copy);
  return copy;
}

// Records a valid view of the rank of `rep`.
NDBRIDGE_INLINE void StoreView(TensorRep* rep, const TensorView& view) {
  CopyLayout(view, rep->dims(), rep->view);
}

// A tensor over a valid view, which `owner` keeps valid.
template <class Owner>
absl::StatusOr<Tensor> WrapView(Owner owner, const TensorView& view) {
  Tensor fresh = NewRep(sizeof(Owner), alignof(Owner), view.rank());
  if (!fresh) return NoMemory();
  EmplaceOwner(fresh, owner);
  StoreView(TensorAccess::Get(fresh), view);
  return fresh;
}

// The rep whose owner keeps the memory of `rep` valid, borrowed from it.
inline TensorRep* RootOf(TensorRep* rep) {
  return rep->kind == OwnerKind::kAlias
             ? TensorAccess::Get(*rep->owner<Tensor>())
             : rep;
}

// Another valid view of `parent`'s memory, with nothing but that view.
// An alias of an alias holds the original, so round trips build no chain.
absl::StatusOr<Tensor> Alias(const Tensor& parent, const TensorView& view);

// Its two steps. The first is AllocateOneWordRep, and counts the rep as live.
TensorRep* AllocateAlias(size_t rank);
NDBRIDGE_INLINE Tensor MakeAlias(TensorRep* rep, const Tensor& parent,
                                 const TensorView& view) {
  TensorRep* root = RootOf(TensorAccess::Get(parent));
  root->Ref();
  new (rep->owner<Tensor>()) Tensor(TensorAccess::Adopt(root));
  rep->release = rep->destroy = [](TensorRep* dying) {
    dying->owner<Tensor>()->~Tensor();
    FreeRep(dying);
  };
  rep->kind = OwnerKind::kAlias;
  StoreView(rep, view);
  return TensorAccess::Adopt(rep);
}

// Whether no other Tensor holds that owner, directly or through an alias.
inline bool IsLastReference(TensorRep* rep) {
  return rep->references == 1 && RootOf(rep)->references == 1;
}

// An alias with all that `tensor` has, which the caller may then change.
absl::StatusOr<Tensor> AliasOfAll(const Tensor& tensor);

// `tensor` with all that it has, but read-only.
absl::StatusOr<Tensor> ReadOnly(const Tensor& tensor);

// Tensor::FromStrings, with `values` in the order that `options` names.
absl::StatusOr<Tensor> AllocateStrings(
    absl::Span<const std::string_view> values, const Dims& shape,
    const AllocateOptions& options);

// Lets the Python layer see the tensors that hold their own elements.
struct AllocationTracer {
  void (*allocated)(TensorRep* rep, size_t bytes);
  void (*free_traced)(TensorRep* rep);  // In place of FreeRep.
};
void SetAllocationTracer(const AllocationTracer* tracer);

// The error for a null Tensor.
absl::Status NullTensorError();

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_CORE_INTERNAL_ALLOCATION_H_
